//! Lending memlane's memory as cudarc's views.
//!
//! Our types do not implement cudarc's `DevicePtr`: it gives no call after the work is enqueued,
//! which is when a use must be stamped. A closure does.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use memlane::{Result, interop};

use crate::cards::{context, stream_for, untracked_stream};
use crate::error::from_cudarc;
use crate::lendable::Lendable;

/// Calls `borrower` with cudarc's views of `memory`, and treats the work that it starts as
/// memlane's own. See the [crate's example](crate#lending-memlanes-buffers).
///
/// That work waits for conflicting uses on every memlane stream, and later uses wait for it, even
/// if `borrower` panics. Start it on `stream`; another stream is covered only as far as cudarc's
/// event tracking covers it. An NCCL group must also end inside `borrower`.
///
/// A view cannot leave the closure:
///
/// ```compile_fail
/// # use memlane::prelude::*;
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// # let ctx = Context::new().unwrap();
/// let buffer = DeviceBuffer::<f32>::zeros(&ctx, 8);
/// let view = memlane_cudarc::lend(&stream, &buffer, |view| view);
/// ```
///
/// Nor can memlane write the memory while the closure has a view of it:
///
/// ```compile_fail,E0502
/// # use memlane::prelude::*;
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// # let ctx = Context::new().unwrap();
/// let mut buffer = DeviceBuffer::<f32>::zeros(&ctx, 8);
/// memlane_cudarc::lend(&stream, &buffer, |_| ctx.stream().fill(&mut buffer, 1.0));
/// ```
///
/// # Errors
/// `InvalidArgument`, before `borrower` is called, for memory of another device or a stream that is
/// being captured.
pub fn lend<Kind, L: Lendable<Kind>, R>(
    stream: &Arc<CudaStream>,
    memory: L,
    borrower: impl FnOnce(L::Views<'_>) -> R,
) -> Result<R> {
    let check = || stream.context().check_err().map_err(from_cudarc);
    let mut loans = Vec::new();
    let slices = memory.offer(&mut loans);
    // This also takes an earlier error, on which cudarc would panic while it makes the slices.
    stream.context().bind_to_thread().map_err(from_cudarc)?;
    let value = interop::lend(&stream_for(stream)?, loans, |_, addresses| {
        // Dropped in here, which joins other streams' uses to this one before it is stamped.
        let mut slices = slices;
        // SAFETY: the addresses are those of the loans, which last for this closure.
        let views = unsafe { L::views(&mut slices, stream, addresses) };
        check().map(|()| borrower(views))
    })??;
    check().map(|()| value)
}

/// Like [`lend`], but with no ordering and no events, so that it can be used while `stream` is
/// being captured. Launch the graph inside a `lend` of the same memory, which orders it.
///
/// ```no_run
/// use cudarc::driver::{CudaContext, sys};
/// use memlane::prelude::*;
///
/// let stream = CudaContext::new(0)?.new_stream()?;
/// let ctx = Device::find("cuda:0")?.create_context()?;
/// let mut buffer = DeviceBuffer::from_slice(&ctx, &[1_u32, 2])?;
///
/// stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
/// // SAFETY: the graph is launched only inside a `lend` of the buffer.
/// unsafe {
///     memlane_cudarc::lend_unordered(&stream, &mut buffer, |mut view| stream.memset_zeros(&mut view))
/// }??;
/// let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
/// let graph = stream.end_capture(flags)?.expect("the capture holds work");
///
/// memlane_cudarc::lend(&stream, &mut buffer, |_| graph.launch())??;
/// assert_eq!(buffer.to_vec()?, [0, 0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// `InvalidArgument` for memory of another device.
///
/// # Safety
/// Whenever work on the views runs, the memory is alive, has not moved, and is in no use that
/// conflicts with it. A `lend` around each start of that work ensures this.
pub unsafe fn lend_unordered<Kind, L: Lendable<Kind>, R>(
    stream: &Arc<CudaStream>,
    memory: L,
    borrower: impl FnOnce(L::Views<'_>) -> R,
) -> Result<R> {
    let untracked = untracked_stream(stream.context())?;
    let mut loans = Vec::new();
    let mut slices = memory.offer(&mut loans);
    // SAFETY: the caller's promise, and the addresses are those of the loans.
    unsafe {
        interop::lend_unordered(&context(stream.context())?, loans, |_, addresses| {
            borrower(L::views(&mut slices, &untracked, addresses))
        })
    }
}

/// The two examples of [`lend`] that must not compile, each with only its offending part changed.
/// They show that those fail for the reason given.
///
/// ```no_run
/// # use memlane::prelude::*;
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// # let ctx = Context::new().unwrap();
/// let buffer = DeviceBuffer::<f32>::zeros(&ctx, 8);
/// let view = memlane_cudarc::lend(&stream, &buffer, |view| view.len());
/// ```
///
/// ```no_run
/// # use memlane::prelude::*;
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// # let ctx = Context::new().unwrap();
/// let mut buffer = DeviceBuffer::<f32>::zeros(&ctx, 8);
/// # let mut other = DeviceBuffer::<f32>::zeros(&ctx, 8);
/// memlane_cudarc::lend(&stream, &buffer, |_| ctx.stream().fill(&mut other, 1.0));
/// ```
#[cfg(doctest)]
mod twins {}
