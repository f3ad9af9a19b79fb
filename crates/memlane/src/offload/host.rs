//! Pinned memory for chunks: within the context's limit, and within what the host has.
//!
//! A large chunk has a slab to itself. So it takes just its own size, goes
//! back to the system when it is dropped, and is never part of a slab whose pinning would stall every
//! other thread's launches.

#![forbid(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{Error, ErrorKind, Result};

use crate::context::Stream;
use crate::diagnostics::Bytes;
use crate::memory::{Allocation, Backing, Part};
use crate::os;
use crate::sync::Mutex;
use crate::tracking::Site;

/// Smaller chunks share slabs, since each registration costs driver calls.
const MIN_LONE: usize = 4 << 20;
/// The chunks that are pinned at once. The page faults of some then overlap the registration of others,
/// while another thread's launch waits in the driver behind only a few.
const LANES: usize = 4;
/// Asking what the host has takes some file reads, so it is done only once for so many bytes.
const CHECK_EVERY: usize = 16 << 20;
/// What is left to the rest of the process, and for the page tables.
const HEADROOM: usize = 64 << 20;

/// The bytes that calls in progress have been granted and have yet to take from the system.
static PROMISED: AtomicUsize = AtomicUsize::new(0);
/// The bytes that have been asked for since the host was last found to have room.
static UNCHECKED: AtomicUsize = AtomicUsize::new(0);

/// Pins a block for each of `sizes`, none of which is 0, or nothing at all.
pub(super) fn allocate(stream: &Stream, sizes: &[usize]) -> Result<Vec<Part<u8>>> {
    let (shared, total) = (stream.shared(), sizes.iter().sum::<usize>());
    // Where there is no hope, fail before seconds of pinning.
    if total > shared.pinned.accounting.limit.load(Relaxed) {
        return Err(shared.pinned.out_of_memory(total));
    }
    if sizes.is_empty() {
        return Ok(Vec::new());
    }
    let promise = Promise::new(stream, total)?;
    let blocks: Vec<_> = sizes.iter().map(|_| Mutex::new(None)).collect();
    let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
    let large = sizes.iter().filter(|&&bytes| bytes >= MIN_LONE).count();
    let site = Site::current();
    shared.thread_pool.for_each(large.clamp(1, LANES), &|_| {
        while failure.get().is_none()
            && let index = next.fetch_add(1, Relaxed)
            && let Some(&bytes) = sizes.get(index)
        {
            match site.clone().run(|| pin(stream, bytes)) {
                Ok(block) => *blocks[index].lock() = Some(block),
                Err(error) => _ = failure.set(error),
            }
            promise.fulfil(bytes);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)?;
    Ok(blocks.iter().filter_map(|block| block.lock().take()).collect())
}

fn pin(stream: &Stream, bytes: usize) -> Result<Part<u8>> {
    let mut allocation = if bytes < MIN_LONE {
        Allocation::pinned(stream, bytes)?.0
    } else {
        let slab = stream.shared().pinned.allocate_alone(bytes)?;
        let place = slab.place();
        // The stream keeps the pool open until the slab is back in it.
        Allocation::new(stream, place, bytes, Backing::Owned(Box::new((slab, stream.for_memory()))))
    };
    // The caller never sees these bytes, so a copy to them is not the host's access.
    allocation.limits.is_configured = true;
    Ok(Part::new(allocation, bytes))
}

/// This call's share of [`PROMISED`], so that two calls cannot both be granted the same free memory.
struct Promise(AtomicUsize);

impl Promise {
    fn new(stream: &Stream, bytes: usize) -> Result<Self> {
        let others = PROMISED.fetch_add(bytes, Relaxed);
        let promise = Self(AtomicUsize::new(bytes));
        let shortage = |others: usize| {
            let available = os::available_memory()?.saturating_sub(others + HEADROOM);
            (bytes > available).then_some(available)
        };
        if UNCHECKED.fetch_add(bytes, Relaxed).saturating_add(bytes) < CHECK_EVERY {
            return Ok(promise);
        }
        let mut available = shortage(others);
        if available.is_some() {
            stream.shared().pinned.trim()?;
            available = shortage(PROMISED.load(Relaxed) - bytes);
        }
        let Some(available) = available else {
            UNCHECKED.store(0, Relaxed);
            return Ok(promise);
        };
        let message = format!(
            "out of host memory: the copy needs {}, but the host, or this process's cgroup, can spare only {}",
            Bytes(bytes),
            Bytes(available),
        );
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }

    /// Says that the system now counts `bytes` of it as used.
    fn fulfil(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
        PROMISED.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        PROMISED.fetch_sub(*self.0.get_mut(), Relaxed);
    }
}

#[cfg(all(test, target_os = "linux", target_pointer_width = "64"))]
mod tests {
    use super::*;
    use crate::context::Device;

    #[test]
    fn more_than_the_host_has_is_refused_whether_one_call_asks_for_it_or_two() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        let refusal = |bytes| Promise::new(ctx.stream(), bytes).err().expect("it was granted");
        let error = refusal(2 * os::total_memory());
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("cgroup"), "{error}");

        // Nothing is taken from the system, so only the promise stands in the second call's way.
        let most = os::available_memory().unwrap() / 8 * 5;
        let first = Promise::new(ctx.stream(), most).unwrap();
        refusal(most);
        drop(first);
        assert_eq!(PROMISED.load(Relaxed), 0);
    }
}
