//! One tensor on the device. Typed access is given only for the type that it has there.

use memlane_core::{Error, ErrorKind, Result};

use super::{Dtype, Element, TensorInfo, TensorSlice};
use crate::memory::{CastError, DeviceBuffer, View, ViewMut};

/// A named tensor in device memory: dense, in row-major order, and aligned as any buffer is.
///
/// ```
/// use memlane::checkpoint::{Checkpoint, bf16};
/// use memlane::{Context, ErrorKind};
///
/// # let folder = "tests/data/tiny-model";
/// let tensors = Checkpoint::open(&folder)?.load(&Context::new()?)?;
/// let bias = tensors.get("linear.bias")?;
/// assert_eq!(bias.view::<bf16>()?.to_vec()?, [bf16::ONE, bf16::NEG_ONE]);
/// assert_eq!(bias.view::<f32>().unwrap_err().kind(), ErrorKind::InvalidArgument);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Debug)]
pub struct Tensor {
    slice: TensorSlice,
    data: DeviceBuffer<u8>,
}

impl Tensor {
    pub(super) fn new(slice: TensorSlice, data: DeviceBuffer<u8>) -> Self {
        Self { slice, data }
    }

    /// Its name; see [`TensorInfo::name`].
    pub fn name(&self) -> &str {
        self.info().name()
    }

    /// The type of its elements on the device.
    pub fn dtype(&self) -> Dtype {
        self.slice.dtype()
    }

    /// Its extents on the device, the outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        self.slice.shape()
    }

    /// All that its file said about it, and where it came from. For a slice, this describes the
    /// whole tensor as it is stored.
    pub fn info(&self) -> &TensorInfo {
        self.slice.info()
    }

    /// Its elements.
    ///
    /// # Errors
    /// `InvalidArgument` if they are not of type `T`.
    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        self.check::<T>()?;
        self.data.view(..).cast()
    }

    /// Its elements, for writing.
    ///
    /// # Errors
    /// `InvalidArgument` if they are not of type `T`.
    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        self.check::<T>()?;
        self.data.view_mut(..).cast()
    }

    /// Its elements as a buffer, with no copy.
    ///
    /// # Errors
    /// `InvalidArgument` if they are not of type `T`. The tensor is then dropped;
    /// [`try_into_buffer`](Self::try_into_buffer) gives it back.
    pub fn into_buffer<T: Element>(self) -> Result<DeviceBuffer<T>> {
        self.check::<T>()?;
        self.data.cast()
    }

    /// Like [`into_buffer`](Self::into_buffer), but a tensor of another type comes back in the error.
    ///
    /// # Errors
    /// `InvalidArgument` if its elements are not of type `T`.
    pub fn try_into_buffer<T: Element>(self) -> Result<DeviceBuffer<T>, CastError<Self>> {
        match self.check::<T>() {
            Ok(()) => {
                Ok(self.data.cast().expect("a tensor is whole, aligned elements of its type"))
            }
            Err(error) => Err(CastError::new(error, self)),
        }
    }

    /// Its data, whatever the dtype.
    pub fn as_bytes(&self) -> &DeviceBuffer<u8> {
        &self.data
    }

    /// As [`as_bytes`](Self::as_bytes), for writing, as when
    /// [new weights](super::Tensors::iter_mut) are loaded into it.
    pub fn as_bytes_mut(&mut self) -> ViewMut<'_, u8> {
        self.data.view_mut(..)
    }

    /// Its data as a buffer, with no copy, whatever the dtype.
    pub fn into_bytes(self) -> DeviceBuffer<u8> {
        self.data
    }

    fn check<T: Element>(&self) -> Result<()> {
        if self.dtype() == T::DTYPE {
            return Ok(());
        }
        let message = format!("tensor {:?} holds {}, not {}", self.name(), self.dtype(), T::DTYPE);
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }
}
