//! Device memory that someone else allocated. It counts in no statistic and no limit.

use std::ffi::c_void;
use std::slice;

use bytemuck::Pod;
use memlane_core::Result;
use smallvec::SmallVec;

use super::invalid;
use crate::backend::ext::check_alignment;
use crate::backend::{Call, Place, Space};
use crate::context::Stream;
use crate::memory::{Allocation, Backing, DeviceBuffer, Part, ViewMut};

/// Makes a buffer of `len` elements of another library's device memory, with no copy.
///
/// memlane's work on it follows whatever is on the stream `on` now. Dropping the buffer waits for
/// that work, and then drops `owner`. An error drops `owner` at once.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let mut theirs = vec![1_u32, 2, 3]; // on the CPU backend, host memory is device memory
/// let address = theirs.as_mut_ptr().cast();
/// // SAFETY: the `Vec` holds three elements, and is handed over.
/// let mut buffer = unsafe { memlane::interop::wrap_memory::<u32>(&ctx, address, 3, theirs) }?;
/// ctx.stream().fill(&mut buffer.view_mut(1..), 7)?;
/// assert_eq!(buffer.to_vec()?, [1, 7, 7]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// # Errors
/// `InvalidArgument` if the memory is null, is misaligned for `T`, or (where the driver tells) is
/// not memory of this device or is too small.
///
/// # Safety
/// `handle` is a memory [handle](super) for at least `len` elements, which stay valid until `owner`
/// is dropped. Each is written before it is read. While the buffer lives, other code writes the
/// memory, or reads what memlane writes, only in work that [`lend`](super::lend) orders.
#[doc(alias = "from_raw_parts", alias = "upgrade_device_ptr")]
pub unsafe fn wrap_memory<T: Pod>(
    on: &impl AsRef<Stream>,
    handle: *mut c_void,
    len: usize,
    owner: impl Send + Sync + 'static,
) -> Result<DeviceBuffer<T>> {
    // SAFETY: the caller's promise.
    let buffer = unsafe { wrap(on.as_ref(), handle, len, Backing::Owned(Box::new(owner))) }?;
    stamp(on.as_ref(), slice::from_ref(&buffer)).map(|()| buffer)
}

/// As [`wrap_memory`], for a block of pinned host memory.
///
/// # Safety
/// As for that.
pub(super) unsafe fn wrap_pinned<T: Pod>(
    stream: &Stream,
    block: Place,
    len: usize,
    owner: impl Send + Sync + 'static,
) -> Result<DeviceBuffer<T>> {
    let bytes = Allocation::size_for::<T>(stream, len)?;
    check_alignment(block.host_ptr().cast(), align_of::<T>())?;
    let allocation = Allocation::new(stream, block, bytes, Backing::Owned(Box::new(owner)));
    let buffer = DeviceBuffer { part: Part::new(allocation, len) };
    stamp(stream, slice::from_ref(&buffer)).map(|()| buffer)
}

/// Lets `work` use `len` elements of another library's device memory, without waiting for the
/// device.
///
/// What `work` starts, on any stream, comes after all that is on `on` now and before all that is put
/// there later. That holds if it panics, too.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let mut theirs = [0_u8; 4];
/// // SAFETY: the array is left alone until the stream has been synchronized.
/// unsafe {
///     memlane::interop::with_memory(&ctx, theirs.as_mut_ptr().cast(), 4, |mut view| {
///         ctx.stream().fill(&mut view, 9_u8)
///     })
/// }??;
/// ctx.stream().synchronize()?;
/// assert_eq!(theirs, [9; 4]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// # Errors
/// As for [`wrap_memory`], in which case `work` is not called.
///
/// # Safety
/// `handle` is a memory [handle](super) for at least `len` elements, each written before it is
/// read. Freeing them, and any use that conflicts with `work`'s, is ordered by `on`: it is there
/// before this call, or is put there, or waits for it, afterwards.
pub unsafe fn with_memory<T: Pod, R>(
    on: &impl AsRef<Stream>,
    handle: *mut c_void,
    len: usize,
    work: impl FnOnce(ViewMut<'_, T>) -> R,
) -> Result<R> {
    // SAFETY: the caller's promise.
    let mut visit = unsafe { Visit::begin(on.as_ref(), &[(handle, len)]) }?;
    let value = work(visit.buffers[0].view_mut(..));
    visit.end().map(|()| value)
}

/// Like [`with_memory`] for any number of memories, each given as a handle and a size in bytes.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let (mut first, mut second) = ([1_u8, 2], [0_u8; 2]);
/// let theirs = [(first.as_mut_ptr().cast(), 2), (second.as_mut_ptr().cast(), 2)];
/// // SAFETY: the arrays are left alone until the stream has been synchronized.
/// unsafe {
///     memlane::interop::with_memories(&ctx, &theirs, |mut views| {
///         let mut target = views.remove(1);
///         ctx.stream().copy(&views[0], &mut target)
///     })
/// }??;
/// ctx.stream().synchronize()?;
/// assert_eq!(second, [1, 2]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// # Errors
/// As for [`with_memory`].
///
/// # Safety
/// As for [`with_memory`], for each memory. Those that overlap are only read.
pub unsafe fn with_memories<R>(
    on: &impl AsRef<Stream>,
    memories: &[(*mut c_void, usize)],
    work: impl FnOnce(Vec<ViewMut<'_, u8>>) -> R,
) -> Result<R> {
    // SAFETY: the caller's promise.
    let mut visit = unsafe { Visit::begin(on.as_ref(), memories) }?;
    let value = work(visit.buffers.iter_mut().map(|buffer| buffer.view_mut(..)).collect());
    visit.end().map(|()| value)
}

/// Foreign memory in memlane's hands. It ends with the stream behind all our work on that memory.
struct Visit<'a, T: Pod> {
    stream: &'a Stream,
    buffers: SmallVec<[DeviceBuffer<T>; 1]>,
    ended: bool,
}

impl<'a, T: Pod> Visit<'a, T> {
    /// # Safety
    /// As for [`with_memory`], for each handle and length.
    unsafe fn begin(stream: &'a Stream, memories: &[(*mut c_void, usize)]) -> Result<Self> {
        // SAFETY: the caller's promise, and the buffers go no further than the visit.
        let wrap = |&(handle, len)| unsafe { wrap(stream, handle, len, Backing::Nothing) };
        let buffers: SmallVec<_> = memories.iter().map(wrap).collect::<Result<_>>()?;
        stamp(stream, &buffers)?;
        Ok(Self { stream, buffers, ended: false })
    }

    /// Puts the stream, or failing that the host, behind other streams' work on the memory.
    fn end(&mut self) -> Result<()> {
        self.ended = true;
        self.stream.shared().gate.check_process()?;
        let own = self.stream.timeline().id;
        let spans = self.buffers.iter().map(|buffer| buffer.part.span());
        if spans.clone().all(|span| span.allocation.tracker.is_clear(own, true)) {
            return Ok(());
        }
        stamp(self.stream, &self.buffers).or_else(|_| {
            // All are waited for, even after an error, since their owner may free them next.
            let waits = spans.map(|span| span.allocation.tracker.wait(span.range(), true));
            waits.fold(Ok(()), Result::and)
        })
    }
}

impl<T: Pod> Drop for Visit<'_, T> {
    fn drop(&mut self) {
        if !self.ended {
            // The panic is what gets reported.
            let _ = self.end();
        }
    }
}

/// Lists all that is on `stream` now as a write of `buffers`, and puts it behind their other uses.
fn stamp<T: Pod>(stream: &Stream, buffers: &[DeviceBuffer<T>]) -> Result<()> {
    let writes: SmallVec<[_; 1]> = buffers.iter().map(|it| it.part.span().write()).collect();
    stream.run(&writes, None, &mut |_| Ok(()))
}

/// # Safety
/// As for [`wrap_memory`], with `backing` for the owner. The buffer is [stamped](stamp) before use.
unsafe fn wrap<T: Pod>(
    stream: &Stream,
    handle: *mut c_void,
    len: usize,
    backing: Backing,
) -> Result<DeviceBuffer<T>> {
    let bytes = Allocation::size_for::<T>(stream, len)?;
    let mut place = Place::nowhere(Space::Device);
    if bytes > 0 {
        // SAFETY: the caller's promise.
        unsafe { check(stream, handle, bytes, align_of::<T>()) }?;
        place.handle = handle.expose_provenance();
    }
    Ok(DeviceBuffer { part: Part::new(Allocation::new(stream, place, bytes, backing), len) })
}

/// # Safety
/// On OpenCL, `handle` is null or a live `cl_mem`.
unsafe fn check(stream: &Stream, handle: *mut c_void, bytes: usize, align: usize) -> Result<()> {
    let (gate, device) = (&stream.shared().gate, &stream.shared().device);
    if handle.is_null() {
        return Err(invalid(format!("the memory is null, but should hold {bytes} bytes")));
    }
    // SAFETY: the caller's promise.
    gate.call(Call::Query, |backend| unsafe {
        backend.foreign().check_memory(handle, bytes, align, device)
    })
}
