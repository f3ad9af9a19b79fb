//! Buffers that several processes use.
//!
//! A handle opens a whole allocation of the driver's, so a shared buffer has one to itself, never a
//! part of a pool's slab, and all of it is zeroed before the handle exists.

mod handle;

use std::fmt;

use bytemuck::Pod;
use memlane_core::Result;

use super::invalid;
use crate::backend::ext::{IpcKey, ipc};
use crate::backend::{BackendKind, Call, Origin, OwnedBlock, Space};
use crate::context::Stream;
use crate::memory::{Allocation, Backing, DeviceBuffer, Part};
use crate::tracking::Caller;

/// Lets another process of this machine open one buffer, on CUDA or the CPU backend.
///
/// Nothing orders the processes' work. The writer synchronizes its stream and then tells the
/// reader, by whatever means it sent the handle.
///
/// ```
/// use memlane::interop::ShareHandle;
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let (mut buffer, handle) = ShareHandle::allocate::<u32>(&ctx, 3)?;
/// ctx.stream().upload(&[1, 2, 3], &mut buffer)?;
/// ctx.stream().synchronize()?;
/// let message = handle.to_bytes();
///
/// // In the other process:
/// // SAFETY: the first process keeps its buffer, and has finished writing.
/// let opened = unsafe { ShareHandle::from_bytes(&message)?.open::<u32>(&ctx) }?;
/// assert_eq!(opened.to_vec()?, [1, 2, 3]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias = "cudaIpcMemHandle_t", alias = "CUipcMemHandle")]
pub struct ShareHandle {
    backend: BackendKind,
    bytes: usize,
    /// `None` if the buffer is empty.
    key: Option<IpcKey>,
}

impl ShareHandle {
    /// Makes a buffer of `len` zeros that can be shared, and its handle. It waits for the stream.
    ///
    /// The buffer counts in the context's statistics and limit. On CUDA it takes a multiple of 2 MiB.
    ///
    /// # Errors
    /// `OutOfMemory` or `SizeOverflow`; `Unsupported` on OpenCL.
    #[track_caller]
    #[doc(alias = "cudaIpcGetMemHandle")]
    pub fn allocate<T: Pod>(
        on: &impl AsRef<Stream>,
        len: usize,
    ) -> Result<(DeviceBuffer<T>, Self)> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let (shared, bytes) = (stream.shared(), Allocation::size_for::<T>(stream, len)?);
        let (gate, backend) = (&shared.gate, shared.device.backend());
        let whole = bytes.next_multiple_of(ipc(gate.backend())?.granularity());
        if bytes == 0 {
            let part = Part::new(Allocation::empty(stream, Space::Device), len);
            return Ok((DeviceBuffer { part }, Self { backend, bytes, key: None }));
        }
        let mut create = || gate.call(Call::Allocate, |backend| ipc(backend)?.create_shared(whole));
        let ((place, key), mut reservation) = shared.memory.reserve_unpooled(whole, &mut create)?;
        reservation.set_live(bytes);
        // SAFETY: the block is new, and an allocation drops its owner once its work has finished.
        let block = unsafe { OwnedBlock::new(gate, place, whole, Origin::Shared(Some(key)), None) };
        let backing = Backing::Owned(Box::new((block, reservation)));
        let mut all = Part::<u8>::new(Allocation::new(stream, place, whole, backing), whole);
        if !gate.capabilities.allocates_zeros {
            stream.fill_span(all.span_mut(), &[0])?;
            stream.synchronize()?;
        }
        all.len = bytes;
        Ok((DeviceBuffer { part: all.cast()? }, Self { backend, bytes, key: Some(key) }))
    }

    /// Opens the buffer, with no copy. It counts in no statistic of this process. On CUDA, the process
    /// that allocated it cannot open it.
    ///
    /// # Errors
    /// `InvalidArgument` on another backend than the buffer's, or if its bytes are not a whole number
    /// of `T`. The system's or the driver's error if the buffer is gone.
    ///
    /// # Safety
    /// No process uses bytes of the buffer while another writes them. On CUDA, the buffer that
    /// [`Self::allocate`] gave outlives this one.
    #[doc(alias = "cudaIpcOpenMemHandle")]
    pub unsafe fn open<T: Pod>(&self, on: &impl AsRef<Stream>) -> Result<DeviceBuffer<T>> {
        let stream = on.as_ref();
        let gate = &stream.shared().gate;
        gate.check()?;
        ipc(gate.backend())?;
        if stream.shared().device.backend() != self.backend {
            let (theirs, ours) = (self.backend, &stream.shared().device);
            return Err(invalid(format!(
                "the handle is of {theirs} memory, so {ours} cannot open it"
            )));
        }
        let allocation = match &self.key {
            None => Allocation::empty(stream, Space::Device),
            // SAFETY: the caller's promise, and an allocation drops its owner once its work has
            // finished.
            Some(key) => unsafe {
                let place =
                    gate.call(Call::Create, |backend| ipc(backend)?.open_shared(key, self.bytes))?;
                let block = OwnedBlock::new(gate, place, self.bytes, Origin::Shared(None), None);
                Allocation::new(stream, place, self.bytes, Backing::Owned(Box::new(block)))
            },
        };
        let part = Part::<u8>::new(allocation, self.bytes);
        Ok(DeviceBuffer { part: part.cast()? })
    }
}

/// Leaves out the key, since whoever knows that can open the buffer.
impl fmt::Debug for ShareHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ShareHandle");
        fields.field("backend", &self.backend).field("bytes", &self.bytes).finish_non_exhaustive()
    }
}
