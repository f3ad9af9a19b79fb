//! One tensor on the device. Typed access is given only for the type that the file names.

use memlane_core::{Error, ErrorKind, Result};

use super::{Dtype, Element, TensorInfo};
use crate::memory::{DeviceBuffer, View, ViewMut};

/// A named tensor in device memory: dense, in row-major order, and aligned as any buffer is.
///
/// ```
/// use memlane::safetensors::{Checkpoint, bf16};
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
    info: TensorInfo,
    data: DeviceBuffer<u8>,
}

impl Tensor {
    pub(super) fn new(info: TensorInfo, data: DeviceBuffer<u8>) -> Self {
        Self { info, data }
    }

    /// Its name; see [`TensorInfo::name`].
    pub fn name(&self) -> &str {
        self.info.name()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.info.dtype()
    }

    /// Its extents, the outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        self.info.shape()
    }

    /// All that its file said about it, and where it came from.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// Its elements, or `InvalidArgument` if they are not of type `T`.
    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        self.check::<T>()?;
        self.data.view(..).cast()
    }

    /// As [`view`](Self::view), for writing.
    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        self.check::<T>()?;
        self.data.view_mut(..).cast()
    }

    /// Its elements as a buffer, with no copy, or `InvalidArgument` if they are not of type `T`.
    pub fn into_buffer<T: Element>(self) -> Result<DeviceBuffer<T>> {
        self.check::<T>()?;
        self.data.cast()
    }

    /// Its data as in the file, whatever the dtype.
    pub fn as_bytes(&self) -> &DeviceBuffer<u8> {
        &self.data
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
