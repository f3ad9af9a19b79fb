//! Another library's tensor as a buffer, which calls the deleter once our work on it is done.

use std::ops::RangeBounds;
use std::ptr;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::{DlpackTensor, DlpackType, abi};
use crate::backend::{BackendKind, Call, unsupported};
use crate::context::Stream;
use crate::interop::foreign_memory::wrap_pinned;
use crate::interop::{invalid, raw_stream, wrap_memory};
use crate::memory::{DeviceBuffer, View, source};

impl DlpackTensor {
    /// What to pass as `stream` to a producer's `__dlpack__`, for a tensor in device memory that
    /// will be imported on `on`.
    ///
    /// On CUDA it is the stream's handle, but 1 for the null stream, since the protocol forbids 0.
    /// The host has no streams, and its `None` is Python's.
    ///
    /// ```
    /// # use memlane::{interop::*, prelude::*};
    /// let ctx = Device::find("cpu")?.create_context()?;
    /// assert_eq!(DlpackTensor::stream_argument(&ctx), None);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    #[doc(alias = "__dlpack__")]
    pub fn stream_argument(on: &impl AsRef<Stream>) -> Option<usize> {
        let stream = on.as_ref();
        let is_cuda = stream.shared().device.backend() == BackendKind::Cuda;
        is_cuda.then(|| raw_stream(stream).expose_provenance().max(abi::LEGACY_STREAM))
    }

    /// Turns the tensor into a buffer, with no copy. `on` is the stream that the producer was given.
    ///
    /// `expected` is the type that the caller takes the elements for. Each becomes a whole number
    /// of `T`: `u16` holds `Bf16`, and `u8` holds anything. Dropping the buffer waits for memlane's
    /// work on it, and then calls the deleter.
    ///
    /// A tensor in host memory that CUDA has pinned stays there. A card imports it as pinned memory,
    /// and the CPU backend as its own.
    ///
    /// # Errors
    /// `InvalidArgument` for a tensor of another type or device; `AccessDenied` for one that is
    /// read-only; `Unsupported` on OpenCL.
    pub fn import<T: Pod>(
        self,
        on: &impl AsRef<Stream>,
        expected: DlpackType,
    ) -> Result<DeviceBuffer<T>> {
        if self.read_only {
            let message = "the DLPack tensor is read-only; use `import_read_only`";
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        self.into_buffer(on.as_ref(), expected)
    }

    /// Like [`Self::import`], but takes read-only tensors too, since the result cannot be written.
    ///
    /// # Errors
    /// `InvalidArgument` for a tensor of another type or device; `Unsupported` on OpenCL.
    pub fn import_read_only<T: Pod>(
        self,
        on: &impl AsRef<Stream>,
        expected: DlpackType,
    ) -> Result<ReadOnlyBuffer<T>> {
        self.into_buffer(on.as_ref(), expected).map(ReadOnlyBuffer)
    }

    fn into_buffer<T: Pod>(self, stream: &Stream, expected: DlpackType) -> Result<DeviceBuffer<T>> {
        let (ours, theirs, found) = (&stream.shared().device, self.device, self.dtype());
        let (address, bytes) = (self.address, self.layout.bytes);
        let mut pinned = None;
        let reachable = match (ours.backend(), theirs.kind) {
            (BackendKind::OpenCl, _) => return Err(unsupported(BackendKind::OpenCl, "DLPack")),
            (BackendKind::Cuda, abi::CUDA) => usize::try_from(theirs.index) == Ok(ours.index()),
            // PyTorch describes its pinned tensors as plain host memory, so the driver is asked.
            (BackendKind::Cuda, abi::CUDA_HOST | abi::CPU) if bytes > 0 => {
                pinned = stream.shared().gate.call(Call::Query, |backend| {
                    backend.foreign().pinned_block_at(address, bytes)
                })?;
                if pinned.is_none() && theirs.kind == abi::CUDA_HOST {
                    let message =
                        "the DLPack tensor says that CUDA has pinned it, but CUDA has not";
                    return Err(invalid(message));
                }
                pinned.is_some()
            }
            // A producer of host memory takes no stream, and has finished with it. Managed memory
            // may have CUDA work pending, which the CPU cannot follow.
            (BackendKind::Cuda, abi::CUDA_HOST | abi::CUDA_MANAGED)
            | (BackendKind::Cpu, abi::CPU | abi::CUDA_HOST) => true,
            _ => false,
        };
        if !reachable {
            return Err(invalid(format!("the DLPack tensor is on {theirs}, not on {ours}")));
        }
        if found != expected {
            return Err(invalid(format!("the DLPack tensor holds {found}, not {expected}")));
        }
        if !found.size().is_multiple_of(size_of::<T>()) {
            let name = std::any::type_name::<T>();
            return Err(invalid(format!("an element of {found} is not a whole number of {name}")));
        }
        let (first, len) = (ptr::with_exposed_provenance_mut(address), bytes / size_of::<T>());
        // SAFETY: the memory is the tensor's until its deleter is called, and whoever made this
        // value promised to order other uses.
        unsafe {
            match pinned {
                Some(block) => wrap_pinned(stream, block, len, self.held),
                None => wrap_memory(stream, first, len, self.held),
            }
        }
    }
}

/// Another library's memory that may only be read. It is a [`Source`](crate::Source), but no
/// [`Target`](crate::Target).
///
/// ```
/// # use memlane::{interop::*, prelude::*};
/// # let ctx = Device::find("cpu")?.create_context()?;
/// # let mut theirs = DeviceBuffer::from_slice(&ctx, &[1_i32, 2, 3])?;
/// # let tensor = unsafe { DlpackTensor::export(&mut theirs, DlpackType::I32, &[3], &ctx) }?;
/// let weights = tensor.import_read_only::<i32>(&ctx, DlpackType::I32)?;
/// assert_eq!(weights.view(1..).to_vec()?, [2, 3]);
///
/// let mut copy = DeviceBuffer::zeros(&ctx, weights.len());
/// ctx.stream().copy(&weights, &mut copy)?;
/// assert_eq!(copy.to_vec()?, weights.to_vec()?);
/// # Ok::<(), memlane::Error>(())
/// ```
///
#[doc = refused! {
    "# use memlane::{interop::*, prelude::*};"
    "fn change(stream: &Stream, weights: &mut ReadOnlyBuffer<i32>) {"
    => E0277 "    stream.fill(weights, 0).unwrap();";
    "}"
}]
pub struct ReadOnlyBuffer<T>(DeviceBuffer<T>);

source!(ReadOnlyBuffer<T>, |buffer| buffer.0.part.span(), buffer.0.len());

impl<T: Pod> ReadOnlyBuffer<T> {
    /// Borrows the elements in `range`, for a stream to read.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    #[track_caller]
    pub fn view(&self, range: impl RangeBounds<usize>) -> View<'_, T> {
        self.0.view(range)
    }

    /// Copies the elements to the host, as [`DeviceBuffer::to_vec`] does.
    ///
    /// # Errors
    /// As for that.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.0.to_vec()
    }
}
