//! Exchanging tensors by DLPack, with no copy. Whoever holds a tensor calls its deleter, once.

mod abi;
mod export;
mod import;
mod layout;

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{fmt, slice};

use memlane_core::{Error, ErrorKind, Result};

use crate::dtype::DlpackType;
pub use import::ReadOnlyBuffer;
use layout::{Layout, MAX_DIMENSIONS};

/// A contiguous DLPack 1 tensor, ours or another library's. Dropping it calls its deleter.
///
/// It is what a Python capsule called `dltensor_versioned` points at. CUDA and the CPU backend can
/// exchange tensors; OpenCL cannot.
///
/// ```
/// use memlane::interop::{DlpackTensor, DlpackType};
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let mut buffer = DeviceBuffer::from_slice(&ctx, &[1.0_f32, 2.0, 3.0, 4.0])?;
/// // SAFETY: the buffer is not used again.
/// let tensor = unsafe { DlpackTensor::export(&mut buffer, DlpackType::F32, &[2, 2], &ctx) }?;
/// drop(buffer);
/// let pointer = tensor.into_raw(); // for a capsule
///
/// // SAFETY: the pointer is to a tensor that nobody else holds.
/// let tensor = unsafe { DlpackTensor::from_raw(pointer) }?;
/// assert_eq!(tensor.shape(), [2, 2]);
/// assert_eq!(tensor.import::<f32>(&ctx, DlpackType::F32)?.to_vec()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[doc(alias = "DLManagedTensorVersioned", alias = "from_dlpack")]
pub struct DlpackTensor {
    held: Held,
    layout: Layout,
    /// The first element.
    address: usize,
    device: abi::Device,
    read_only: bool,
}

/// The duty to call a tensor's deleter.
struct Held(NonNull<abi::Managed>);

// SAFETY: whoever gave us the tensor promised that any thread may call its deleter.
unsafe impl Send for Held {}
// SAFETY: a shared reference reaches nothing.
unsafe impl Sync for Held {}

impl Drop for Held {
    fn drop(&mut self) {
        let managed = self.0.as_ptr();
        // SAFETY: the tensor is ours, and every version has its deleter in this place.
        unsafe {
            if let Some(deleter) = (*managed).deleter {
                deleter(managed);
            }
        }
    }
}

impl DlpackTensor {
    /// Takes over a `DLManagedTensorVersioned`. If it is refused, its deleter is called.
    ///
    /// # Errors
    /// `Unsupported`, naming the cause, for a major version other than 1, strides that are not
    /// contiguous and row-major, or an element type that is no [`DlpackType`]. `InvalidData` for a
    /// description that makes no sense or has over 64 dimensions.
    ///
    /// # Safety
    /// `managed` is null, or a valid tensor that nobody else will delete, and whose deleter any
    /// thread may call. If it is imported, then its producer has put the import's stream behind its
    /// own work (`__dlpack__(stream=..)`), and while the buffer lives, other code writes the memory,
    /// or reads what memlane writes, only in work that [`lend`](super::lend) orders.
    pub unsafe fn from_raw(managed: *mut c_void) -> Result<Self> {
        let held = NonNull::new(managed.cast()).map(Held);
        // SAFETY: the caller's promise.
        let tensor = held
            .ok_or_else(|| super::invalid("it is null"))
            .and_then(|held| unsafe { Self::read(held) });
        tensor.map_err(|error| error.context("DLPack tensor"))
    }

    /// # Safety
    /// As for [`Self::from_raw`].
    unsafe fn read(held: Held) -> Result<Self> {
        let malformed = |problem: String| Error::new(ErrorKind::InvalidData, problem);
        let managed = held.0.as_ptr();
        // SAFETY: the caller's promise, and every version starts with its number.
        let [major, minor] = unsafe { (*managed).version };
        if major != abi::VERSION[0] {
            let message = format!("version {major}.{minor} is not supported, only 1.x");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // SAFETY: the caller's promise, and this is version 1's layout.
        let (flags, tensor) = unsafe { ((*managed).flags, (*managed).tensor) };
        let count =
            usize::try_from(tensor.dimensions).ok().filter(|&count| count <= MAX_DIMENSIONS);
        let count =
            count.ok_or_else(|| malformed(format!("it has {} dimensions", tensor.dimensions)))?;
        let list = |first: *const i64| match count {
            0 => Some(&[][..]),
            // SAFETY: a list that is not null has an entry for each dimension.
            _ => (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) }),
        };
        let shape = list(tensor.shape).ok_or_else(|| malformed("its shape is null".to_owned()))?;
        let layout = Layout::parse(DlpackType::of(tensor.element)?, shape, list(tensor.strides))?;

        let offset = usize::try_from(tensor.byte_offset).ok();
        let address = offset
            .and_then(|offset| tensor.data.expose_provenance().checked_add(offset))
            .filter(|address| address.checked_add(layout.bytes).is_some())
            .filter(|_| layout.bytes == 0 || !tensor.data.is_null())
            .ok_or_else(|| malformed("its data is null or out of range".to_owned()))?;
        let read_only = flags & abi::READ_ONLY != 0;
        Ok(Self { held, layout, address, device: tensor.device, read_only })
    }

    /// Gives up the `DLManagedTensorVersioned`. Whoever gets it must call its deleter.
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self.held).0.as_ptr().cast()
    }

    /// The length of each axis, the outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DlpackType {
        self.layout.dtype
    }

    /// Whether the producer forbids writing, so that only [`Self::import_read_only`] takes it.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }
}

impl fmt::Debug for DlpackTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DlpackTensor")
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("device", &format_args!("{}", self.device))
            .field("read_only", &self.read_only)
            .finish()
    }
}
