//! Sampling on the CPU backend, by the rules that CUDA and OpenCL share, with exact weights.

#![forbid(unsafe_code)]

use std::fmt;

use crate::backend::{ArrayKind, Sampling};
use crate::memory::{ArrayElement, Dimension, Ix1, Ix1Layered, Ix2, Ix2Layered, Ix3};

/// What a CPU kernel takes for a [`Texture`](crate::Texture). Its `sample` takes one coordinate for
/// each axis. A layer past the last means the last.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let top_row = Kernel::from_fn(&ctx, |image: Sampler<[u8; 4], Ix2>, out: &mut [[u8; 4]]| {
///     for x in 0..image.dim().width {
///         out[x] = image.sample(x as f32 + 0.5, 0.5);
///     }
/// })?;
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Sampler<'a, T, D> {
    elements: &'a [T],
    dim: D,
    sampling: Sampling,
}

/// An index along one axis, and its share in a sample.
type Tap = (usize, f32);

impl<'a, T: ArrayElement, D: Dimension> Sampler<'a, T, D> {
    /// `elements` is a whole array of that shape, and is not empty.
    pub(super) fn new(elements: &'a [T], dim: D, sampling: Sampling) -> Self {
        Self { elements, dim, sampling }
    }

    /// The array's shape.
    pub fn dim(&self) -> D {
        self.dim
    }

    fn sample_at(&self, point: [f32; 3], layer: usize) -> T {
        let extent = self.dim.extent();
        let [xs, ys, mut zs] = [0, 1, 2].map(|axis| self.taps(point[axis], extent[axis]));
        if matches!(D::KIND, ArrayKind::Lines | ArrayKind::Planes) {
            zs = [(layer.min(extent[2] - 1), 1.0), (0, 0.0)];
        }
        let element =
            |x: usize, y: usize, z: usize| &self.elements[(z * extent[1] + y) * extent[0] + x];
        if !self.sampling.linear {
            return *element(xs[0].0, ys[0].0, zs[0].0);
        }
        // Only channels of `f32` can be sampled linearly.
        let mut sum = T::zeroed();
        let sums: &mut [f32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut sum));
        for corner in 0..8 {
            let [x, y, z] = [xs[corner & 1], ys[corner >> 1 & 1], zs[corner >> 2]];
            let weight = x.1 * y.1 * z.1;
            // Skipped, so that a NaN in another layer or element cannot leak in.
            if weight != 0.0 {
                let channels: &[f32] =
                    bytemuck::cast_slice(std::slice::from_ref(element(x.0, y.0, z.0)));
                sums.iter_mut().zip(channels).for_each(|(sum, channel)| *sum += weight * channel);
            }
        }
        sum
    }

    /// The two elements of an axis that a sample is made of.
    fn taps(&self, coordinate: f32, len: usize) -> [Tap; 2] {
        let Sampling { linear, wrapped, normalized } = self.sampling;
        let index = |position: f64| match wrapped {
            true => (position as i64).rem_euclid(len as i64) as usize,
            false => (position as usize).min(len - 1),
        };
        let position = f64::from(coordinate) * if normalized { len as f64 } else { 1.0 };
        if !linear || len == 1 || !position.is_finite() {
            return [(index(position.floor()), 1.0), (0, 0.0)];
        }
        let before = (position - 0.5).floor();
        let share = (position - 0.5 - before) as f32;
        [(index(before), 1.0 - share), (index(before + 1.0), share)]
    }
}

impl<T: ArrayElement> Sampler<'_, T, Ix1> {
    /// The sample at `x`.
    #[doc(alias = "tex1D")]
    pub fn sample(&self, x: f32) -> T {
        self.sample_at([x, 0.0, 0.0], 0)
    }
}

impl<T: ArrayElement> Sampler<'_, T, Ix2> {
    /// The sample at `x` along the rows and `y` across them.
    #[doc(alias = "tex2D")]
    pub fn sample(&self, x: f32, y: f32) -> T {
        self.sample_at([x, y, 0.0], 0)
    }
}

impl<T: ArrayElement> Sampler<'_, T, Ix3> {
    /// The sample at `x` along the rows, `y` across them and `z` across the planes.
    #[doc(alias = "tex3D")]
    pub fn sample(&self, x: f32, y: f32, z: f32) -> T {
        self.sample_at([x, y, z], 0)
    }
}

impl<T: ArrayElement> Sampler<'_, T, Ix1Layered> {
    /// The sample at `x` in one layer.
    #[doc(alias = "tex1DLayered")]
    pub fn sample(&self, x: f32, layer: usize) -> T {
        self.sample_at([x, 0.0, 0.0], layer)
    }
}

impl<T: ArrayElement> Sampler<'_, T, Ix2Layered> {
    /// The sample at `x` and `y` in one layer.
    #[doc(alias = "tex2DLayered")]
    pub fn sample(&self, x: f32, y: f32, layer: usize) -> T {
        self.sample_at([x, y, 0.0], layer)
    }
}

impl<T, D: Dimension> fmt::Debug for Sampler<'_, T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler")
            .field("dim", &self.dim)
            .field("sampling", &self.sampling)
            .finish_non_exhaustive()
    }
}
