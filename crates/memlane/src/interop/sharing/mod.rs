//! Buffers that several processes use.
//!
//! A handle opens a whole allocation of the driver's, so a shared buffer has one to itself, never a
//! part of a pool's slab, and all of it is zeroed before the handle exists.

mod handle;

use std::sync::Arc;
use std::{fmt, io};

use bytemuck::Pod;
use memlane_core::driver::{DevicePtr, IpcHandle};
use memlane_core::{Error, ErrorKind, Result};

use super::{backend_as, invalid};
use crate::backend::cuda::Cuda;
use crate::backend::{BackendKind, Call, Driver, Place, Space, unsupported};
use crate::memory::{Allocation, Backing, DeviceBuffer, Part};
use crate::os::SharedPages;
use crate::stream::{Owner, Stream};
use handle::Key;

/// CUDA packs smaller allocations into blocks of this size, and shares the whole block.
const CUDA_BLOCK: usize = 2 << 20;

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
    key: Key,
}

impl ShareHandle {
    /// Makes a buffer of `len` zeros that can be shared, and its handle. It waits for the stream.
    ///
    /// The buffer counts in the context's figures and limit. On CUDA it takes a multiple of 2 MiB.
    ///
    /// # Errors
    /// `OutOfMemory` or `SizeOverflow`; `Unsupported` on OpenCL.
    #[doc(alias = "cudaIpcGetMemHandle")]
    pub fn allocate<T: Pod>(
        on: &impl AsRef<Stream>,
        len: usize,
    ) -> Result<(DeviceBuffer<T>, Self)> {
        let stream = on.as_ref();
        let (bytes, backend) = (Allocation::size_for::<T>(stream, len)?, backend_of(stream)?);
        let (part, key) = match backend {
            _ if bytes == 0 => {
                (Part::new(Allocation::empty(stream, Space::Device), len), Key::None)
            }
            BackendKind::Cuda => allocate_on_card(stream, bytes, len)?,
            _ => allocate_pages(stream, bytes, len)?,
        };
        Ok((DeviceBuffer { part }, Self { backend, bytes, key }))
    }

    /// Opens the buffer, with no copy. It counts in no figure of this process. On CUDA, the process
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
        stream.shared().driver.check()?;
        if backend_of(stream)? != self.backend {
            let (theirs, ours) = (self.backend, &stream.shared().device);
            return Err(invalid(format!(
                "the handle is of {theirs} memory, so {ours} cannot open it"
            )));
        }
        let (address, owner): (usize, Owner) = match &self.key {
            Key::None => (0, Box::new(())),
            Key::Cuda(handle) => {
                // SAFETY: the caller's promise.
                let block = unsafe { CardBlock::open(&stream.shared().driver, handle, self.bytes) }
                    .map_err(|error| error.context("opening another process's shared buffer"))?;
                (block.address as usize, Box::new(block))
            }
            Key::Pages(name) => {
                let pages =
                    SharedPages::open(name, self.bytes).map_err(|cause| match cause.kind() {
                        io::ErrorKind::NotFound => {
                            Error::io("the shared buffer has been dropped", cause)
                        }
                        _ => Error::io("cannot open the shared buffer", cause),
                    })?;
                (pages.address(), Box::new(pages))
            }
        };
        let part = Part::<u8>::new(owned(stream, address, self.bytes, owner), self.bytes);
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

fn backend_of(stream: &Stream) -> Result<BackendKind> {
    match stream.shared().device.backend() {
        BackendKind::OpenCl => Err(unsupported(BackendKind::OpenCl, "sharing between processes")),
        backend => Ok(backend),
    }
}

fn owned(stream: &Stream, address: usize, bytes: usize, owner: Owner) -> Allocation {
    let place = Place { handle: address, ..Place::nowhere(Space::Device) };
    Allocation::new(stream, place, bytes, Backing::Owned(owner))
}

fn allocate_pages<T>(stream: &Stream, bytes: usize, len: usize) -> Result<(Part<T>, Key)> {
    let mut create = || {
        SharedPages::create(bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::OutOfMemory => {
                Error::new(ErrorKind::OutOfMemory, format!("shared memory is full: {cause}"))
            }
            io::ErrorKind::Unsupported => Error::new(ErrorKind::Unsupported, cause.to_string()),
            _ => Error::io("cannot make shared memory", cause),
        })
    };
    let ((pages, name), charge) = stream.shared().memory.charge(bytes, &mut create)?;
    let allocation = owned(stream, pages.address(), bytes, Box::new((pages, charge)));
    Ok((Part::new(allocation, len), Key::Pages(name)))
}

fn allocate_on_card<T>(stream: &Stream, bytes: usize, len: usize) -> Result<(Part<T>, Key)> {
    let (driver, whole) = (&stream.shared().driver, bytes.next_multiple_of(CUDA_BLOCK));
    let (block, mut charge) = stream.shared().memory.charge(whole, &mut || {
        let address = on_card(driver, Call::Allocate, |cuda| cuda.driver.alloc(whole))?;
        Ok(CardBlock { driver: Arc::clone(driver), address, opened: false })
    })?;
    charge.set_live(bytes);
    let address = block.address;
    let part = Part::new(owned(stream, address as usize, whole, Box::new((block, charge))), len);
    let mut all = part.span();
    all.bytes = whole;
    // SAFETY: the allocation is new, of this stream, and of that size.
    unsafe { stream.fill_span(all, &[0]) }?;
    stream.synchronize()?;
    // SAFETY: the allocation is the buffer's alone, and `open` makes its caller answer for its life.
    let handle = on_card(driver, Call::Create, |cuda| unsafe { cuda.driver.ipc_export(address) })?;
    Ok((part, Key::Cuda(handle.0)))
}

/// Makes calls of CUDA's own, with the context current.
fn on_card<R>(driver: &Driver, call: Call, work: impl FnOnce(&Cuda) -> Result<R>) -> Result<R> {
    let cuda = backend_as::<Cuda>(driver).expect("the backend is CUDA");
    driver.call(call, |_| {
        let _current = cuda.enter()?;
        work(cuda)
    })
}

/// An allocation of ours, or a mapping of another process's. Dropped once all work on it is done.
struct CardBlock {
    driver: Arc<Driver>,
    address: DevicePtr,
    opened: bool,
}

impl CardBlock {
    /// # Safety
    /// The handle's allocation outlives the result.
    unsafe fn open(driver: &Arc<Driver>, handle: &[u8; 64], bytes: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        let open = |cuda: &Cuda| unsafe { cuda.driver.ipc_open(&IpcHandle(*handle)) };
        let address = on_card(driver, Call::Create, open)?;
        let block = Self { driver: Arc::clone(driver), address, opened: true };
        let (start, size) =
            on_card(driver, Call::Query, |cuda| cuda.driver.address_range(address))?;
        let held = size - (address - start) as usize;
        if held < bytes {
            return Err(Error::new(
                ErrorKind::InvalidData,
                format!("it has {held} bytes, not {bytes}"),
            ));
        }
        Ok(block)
    }
}

impl Drop for CardBlock {
    fn drop(&mut self) {
        // SAFETY: the block is ours, and its allocation has waited. A failure leaks it.
        let _ = on_card(&self.driver, Call::Release, |cuda| unsafe {
            match self.opened {
                true => cuda.driver.ipc_close(self.address),
                false => cuda.driver.free(self.address),
            }
        });
    }
}
