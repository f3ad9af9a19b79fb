//! Borrowing cudarc's slices as memlane's views: the mirror of lending.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use memlane::{Result, Stream, interop};

use crate::borrowable::{Borrowable, Taken};
use crate::call::Call;
use crate::cards::{borrow_stream, context};

/// Calls `work` with memlane's side of `stream` and memlane's views of `slices`, for use with
/// `copy_blocks`, regions, `save` or any other call. See the
/// [crate's example](crate#borrowing-cudarcs-slices).
///
/// It does not wait for the device. What `work` starts, on any memlane stream, is ordered as a kernel
/// launched on `stream` would be: by that stream and by cudarc's event tracking, even if `work`
/// panics.
///
/// A view cannot leave the closure:
///
/// ```compile_fail
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// let slice = stream.alloc_zeros::<f32>(8).unwrap();
/// let view = memlane_cudarc::borrow(&stream, &slice, |_, view| view);
/// ```
///
/// Nor can it write a slice that was given for reading:
///
/// ```compile_fail,E0277
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// let mut slice = stream.alloc_zeros::<f32>(8).unwrap();
/// memlane_cudarc::borrow(&stream, &slice, |ours, mut view| ours.fill(&mut view, 1.0));
/// ```
///
/// # Errors
/// `InvalidArgument`, before `work` is called, for a slice of another context or a stream that is
/// being captured.
pub fn borrow<Kind, B: Borrowable<Kind>, R>(
    stream: &Arc<CudaStream>,
    slices: B,
    work: impl FnOnce(&Stream, B::Views<'_>) -> R,
) -> Result<R> {
    let call = Call::begin(stream)?;
    // `work` may keep a clone of it, so unlike those that we keep, it holds cudarc's stream alive.
    let ours = borrow_stream(&context(stream.context())?, stream)?;
    call.borrow(&ours, slices, |views| work(&ours, views))
}

impl Call<'_> {
    /// `ours` is memlane's side of the call's stream.
    pub(crate) fn borrow<Kind, B: Borrowable<Kind>, R>(
        &self,
        ours: &Stream,
        slices: B,
        work: impl FnOnce(B::Views<'_>) -> R,
    ) -> Result<R> {
        let mut taken = Taken { call: self, memories: Vec::new(), records: Vec::new() };
        let grouping = slices.take(&mut taken)?;
        self.check_events()?;
        // SAFETY: cudarc has put the stream behind the slices' earlier uses, and dropping `taken`
        // puts their later uses and their freeing behind the stream. Only those that are borrowed
        // mutably, and so overlap no other, become views that can write.
        let value = unsafe {
            interop::with_memories(ours, &taken.memories, |mut memories| {
                B::views(grouping, &mut memories.iter_mut()).map(work)
            })
        }??;
        drop(taken);
        self.check_events().map(|()| value)
    }
}

/// The two examples of [`borrow`] that must not compile, each with only its offending part changed.
/// They show that those fail for the reason given.
///
/// ```no_run
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// let slice = stream.alloc_zeros::<f32>(8).unwrap();
/// let view = memlane_cudarc::borrow(&stream, &slice, |_, view| view.to_vec());
/// ```
///
/// ```no_run
/// # let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
/// let mut slice = stream.alloc_zeros::<f32>(8).unwrap();
/// memlane_cudarc::borrow(&stream, &mut slice, |ours, mut view| ours.fill(&mut view, 1.0));
/// ```
#[cfg(doctest)]
mod twins {}
