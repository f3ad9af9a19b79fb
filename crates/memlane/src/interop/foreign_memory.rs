//! Device memory that someone else allocated. It counts in no statistic and no limit.

use std::ffi::c_void;

use bytemuck::Pod;
use memlane_core::Result;

use super::invalid;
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
    unsafe { wrap(on.as_ref(), handle, len, Backing::Owned(Box::new(owner))) }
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
    let stream = on.as_ref();
    // SAFETY: the caller's promise, and the visit ends with the stream behind all our work.
    let buffer = unsafe { wrap(stream, handle, len, Backing::Nothing) }?;
    let mut visit = Visit { stream, buffer, ended: false };
    let value = work(visit.buffer.view_mut(..));
    visit.end().map(|()| value)
}

struct Visit<'a, T: Pod> {
    stream: &'a Stream,
    buffer: DeviceBuffer<T>,
    ended: bool,
}

impl<T: Pod> Visit<'_, T> {
    /// Puts the stream, or failing that the host, behind other streams' work on the memory.
    fn end(&mut self) -> Result<()> {
        self.ended = true;
        self.stream.shared().gate.check_process()?;
        let span = self.buffer.part.span();
        let tracker = &span.allocation.tracker;
        if tracker.is_clear(self.stream.timeline().id, true) {
            return Ok(());
        }
        let joined = self.stream.run(&[span.write()], None, &mut |_| Ok(()));
        joined.or_else(|_| tracker.wait(span.range(), true))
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

/// # Safety
/// As for [`wrap_memory`], with `backing` for the owner.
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
    let part = Part::new(Allocation::new(stream, place, bytes, backing), len);
    // Whatever is on the stream may be writing the memory.
    stream.run(&[part.span().write()], None, &mut |_| Ok(()))?;
    Ok(DeviceBuffer { part })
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
