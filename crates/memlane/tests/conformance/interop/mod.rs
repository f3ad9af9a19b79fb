//! memlane beside another library, which these tests play through the driver's own calls.

mod between_contexts;
mod dlpack;
mod foreign;
mod lending;
#[cfg(unix)]
mod sharing;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use memlane_core::{driver, opencl};

use crate::harness::*;

/// Starts a copy as another library would, given the handles of a stream and two pieces of memory.
///
/// # Safety
/// The handles are of `backend`, as `lend` gives them, and both pieces hold `bytes`.
unsafe fn raw_copy(
    backend: BackendKind,
    stream: *mut c_void,
    [source, target]: [*mut c_void; 2],
    bytes: usize,
) -> memlane::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match backend {
            Cuda => {
                let stream = driver::Stream::from_raw(stream.cast());
                driver::Driver::load()?.copy_async(target as u64, source as u64, bytes, stream)
            }
            OpenCl => {
                let [source, target] =
                    [source, target].map(|raw| opencl::Buffer::from_raw(raw.cast()));
                opencl::Queue::from_raw(stream.cast())
                    .copy((source, 0), (target, 0), bytes)?
                    .release()
            }
            _ => {
                target.copy_from_nonoverlapping(source, bytes);
                Ok(())
            }
        }
    }
}

/// Counts the drops of its clones' owners.
#[derive(Clone, Default)]
struct Drops(Arc<AtomicUsize>);

/// Holds a value, and counts when it is dropped.
struct Counted<T>(T, Drops);

impl Drops {
    fn owner<T>(&self, value: T) -> Counted<T> {
        Counted(value, self.clone())
    }

    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        self.1.0.fetch_add(1, SeqCst);
    }
}
