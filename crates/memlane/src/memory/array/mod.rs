//! Device memory that is laid out for sampling.
//!
//! An array has no address and no views. Everything else treats it as its elements in order: along
//! a row, then row by row, then plane by plane.

mod dimension;
mod element;
mod texture;

use std::fmt;

use memlane_core::{Error, ErrorKind, MemoryType, Result};

use super::sealed::{Holds, Sealed, Spanned, Writable};
use super::{Allocation, Memory, Part, Source, Span, SpanMut, Target, or_panic};
use crate::backend::{ArrayLayout, Space};
use crate::context::{Device, Stream};
use crate::tracking::Caller;
pub use dimension::{Dimension, Ix1, Ix1Layered, Ix2, Ix2Layered, Ix3};
pub use element::ArrayElement;
pub use texture::Texture;

/// A CUDA array or an OpenCL image: device memory that kernels sample, through a [`Texture`].
///
/// Streams fill it and copy it as they do any other memory. Its elements are in order along a row,
/// then row by row, then plane by plane or layer by layer. It counts in its context's statistics
/// and limit, but is not pooled, so dropping it waits for the work on it.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let mut array = Array::<u16, Ix2>::zeros(&ctx, (3, 2).into());
/// ctx.stream().upload(&[1, 2, 3, 4, 5, 6], &mut array)?;
///
/// let mut buffer = DeviceBuffer::zeros(&ctx, array.len());
/// ctx.stream().copy(&array, &mut buffer)?;
/// assert_eq!(buffer.view(3..).to_vec()?, [4, 5, 6]); // the second row
/// assert_eq!(array.memory_type(), MemoryType::Array);
/// assert_eq!((array.device(), array.stream()), (ctx.device(), ctx.stream()));
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// It has no slice:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let array = Array::<f32, Ix1>::zeros(&ctx, 8.into());"
    => E0599 "array.as_slice();";
}]
#[doc(alias("cudaMallocArray", "cudaMalloc3DArray", "cuArray3DCreate", "clCreateImage", "image"))]
pub struct Array<T, D> {
    part: Part<T>,
    dim: D,
}

impl<T: ArrayElement, D: Dimension> Array<T, D> {
    /// Makes an array of zeros.
    ///
    /// # Panics
    /// Where [`Self::try_zeros`] fails.
    #[track_caller]
    pub fn zeros(on: &impl AsRef<Stream>, dim: D) -> Self {
        or_panic(Self::try_zeros(on, dim))
    }

    /// Makes an array of zeros.
    ///
    /// # Errors
    /// `SizeOverflow`, `OutOfMemory`, or `Unsupported` if the device has no arrays of this element
    /// or of so long an axis.
    #[track_caller]
    pub fn try_zeros(on: &impl AsRef<Stream>, dim: D) -> Result<Self> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let mut array = Self::unset(stream, dim)?;
        stream.fill_span(array.span_mut(), bytemuck::bytes_of(&T::zeroed()))?;
        Ok(array)
    }

    /// An array that holds whatever its memory held.
    pub(crate) fn unset(stream: &Stream, dim: D) -> Result<Self> {
        let len = count(dim)?;
        let allocation = match Allocation::size_for::<T>(stream, len)? {
            0 => Allocation::empty(stream, Space::Array),
            bytes => Allocation::array(stream, bytes, layout::<T, D>(dim))?,
        };
        Ok(Self { part: Part::new(allocation, len), dim })
    }

    /// Its shape.
    pub fn dim(&self) -> D {
        self.dim
    }

    /// The number of elements. This never waits.
    pub fn len(&self) -> usize {
        self.part.len
    }

    /// Whether any axis is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device of the context that this memory belongs to.
    pub fn device(&self) -> &Device {
        &self.stream().shared().device
    }

    /// The stream that it was made on; see [`DeviceBuffer::stream`](super::DeviceBuffer::stream).
    pub fn stream(&self) -> &Stream {
        self.span().home()
    }
}

/// The elements in an array of this shape.
pub(crate) fn count(dim: impl Dimension) -> Result<usize> {
    let extent = dim.extent();
    if extent.contains(&0) {
        return Ok(0);
    }
    extent.into_iter().try_fold(1, usize::checked_mul).ok_or_else(|| {
        let message = format!("the elements of {dim:?} are more than an address can count");
        Error::new(ErrorKind::SizeOverflow, message)
    })
}

fn layout<T: ArrayElement, D: Dimension>(dim: D) -> ArrayLayout {
    ArrayLayout { kind: D::KIND, extent: dim.extent(), channel: T::CHANNEL, channels: T::CHANNELS }
}

impl<T: ArrayElement, D: Dimension> Sealed for Array<T, D> {}

impl<T: ArrayElement, D: Dimension> Holds<T> for Array<T, D> {}

impl<T: ArrayElement, D: Dimension> Writable for Array<T, D> {
    fn span_mut(&mut self) -> SpanMut<'_> {
        self.part.span_mut()
    }
}

impl<T: ArrayElement, D: Dimension> Spanned for Array<T, D> {
    fn span(&self) -> Span<'_> {
        self.part.span()
    }
}

impl<T: ArrayElement, D: Dimension> Memory for Array<T, D> {
    fn memory_type(&self) -> MemoryType {
        MemoryType::Array
    }
}

impl<T: ArrayElement, D: Dimension> Source<T> for Array<T, D> {
    fn len(&self) -> usize {
        Self::len(self)
    }
}

impl<T: ArrayElement, D: Dimension> Target<T> for Array<T, D> {}

/// Shows no element, so it never waits.
impl<T: ArrayElement, D: Dimension> fmt::Debug for Array<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("Array<{}>", std::any::type_name::<T>()))
            .field("dim", &self.dim)
            .field("device", &format_args!("{}", self.part.allocation.home.shared().device))
            .finish()
    }
}
