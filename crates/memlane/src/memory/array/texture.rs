//! An array together with a way to sample it. It only borrows, so launches order it as the array.

use memlane_core::{Error, ErrorKind, Result};

use super::{Array, ArrayElement, Dimension, layout};
use crate::backend::{Channel, Sampling, TextureDesc};
use crate::memory::Span;

/// An [`Array`] as a kernel's argument. A launch reads the array, and is ordered as such.
///
/// | Backend | The kernel's parameters |
/// |---|---|
/// | CUDA | a `cudaTextureObject_t` |
/// | OpenCL | a `read_only` image of the array's kind, and then a `sampler_t` |
/// | CPU | a [`Sampler`](crate::Sampler) |
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let ramp = Array::<f32, Ix1>::from_slice(&ctx, 2.into(), &[10.0, 20.0])?;
/// let middle = Kernel::from_fn(&ctx, |ramp: Sampler<f32, Ix1>, out: &mut [f32]| {
///     out[0] = ramp.sample(0.5);
/// })?;
///
/// let texture = ramp.texture(Sampling::new().linear().normalized())?;
/// let mut out = DeviceBuffer::<f32>::zeros(&ctx, 1);
/// // SAFETY: the kernel writes one element.
/// unsafe { ctx.stream().launch(&middle, Grid::linear(1), (&texture, &mut out)) }?;
/// assert_eq!(out.to_vec()?, [15.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias("cudaTextureObject_t", "cuTexObjectCreate", "clCreateSampler"))]
pub struct Texture<'a, T: ArrayElement, D: Dimension> {
    array: &'a Array<T, D>,
    pub(crate) desc: TextureDesc,
}

impl<T: ArrayElement, D: Dimension> Array<T, D> {
    /// Borrows the array for kernels to sample. This is cheap: the driver's object is made at the
    /// first launch, and kept with the array.
    ///
    /// # Errors
    /// `InvalidArgument` if the array is empty, or if integers are to be interpolated.
    pub fn texture(&self, sampling: Sampling) -> Result<Texture<'_, T, D>> {
        let message = if self.is_empty() {
            format!("an array of {:?} has nothing to sample", self.dim)
        } else if sampling.linear && T::CHANNEL != Channel::F32 {
            format!("linear sampling needs channels of f32, not {}", std::any::type_name::<T>())
        } else {
            return Ok(Texture {
                array: self,
                desc: TextureDesc { layout: layout::<T, D>(self.dim), sampling },
            });
        };
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }
}

impl<'a, T: ArrayElement, D: Dimension> Texture<'a, T, D> {
    pub(crate) fn span(&self) -> Span<'a> {
        self.array.part.span()
    }
}
