//! Pinned memory for chunks: within the context's limit, and within what the host has.
//!
//! A large chunk is pinned by itself and not taken from the pool. So it takes just its own size, goes
//! back to the system when it is dropped, and is never part of a slab whose pinning would stall every
//! other thread's launches.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{Error, ErrorKind, Result};

use crate::backend::{Call, Origin, OwnedBlock};
use crate::context::Stream;
use crate::diagnostics::Bytes;
use crate::memory::{Allocation, Backing, Part};
use crate::os::{self, PAGE, Pages};
use crate::pool::Reservation;
use crate::sync::Mutex;

/// Smaller chunks come from the pool, since each registration costs driver calls.
const MIN_UNPOOLED: usize = 4 << 20;
/// Less than this is pinned without asking what the host has, which takes some file reads.
const MIN_CHECKED: usize = 16 << 20;
/// What is left to the rest of the process, and for the page tables.
const HEADROOM: usize = 64 << 20;

/// The bytes that calls in progress have been granted and have yet to take from the system.
static PROMISED: AtomicUsize = AtomicUsize::new(0);

/// Pins a block for each of `sizes`, none of which is 0, or nothing at all.
pub(super) fn allocate(stream: &Stream, sizes: &[usize]) -> Result<Vec<Part<u8>>> {
    let (shared, total) = (stream.shared(), sizes.iter().sum::<usize>());
    // Where there is no hope, fail before seconds of pinning.
    if total > shared.pinned.accounting.limit.load(Relaxed) {
        return Err(shared.pinned.out_of_memory(total));
    }
    let promise = Promise::new(stream, total)?;
    let is_unpooled =
        |bytes: usize| bytes >= MIN_UNPOOLED && shared.gate.capabilities.pins_by_registering;
    let unpooled: Vec<_> = sizes.iter().copied().filter(|&bytes| is_unpooled(bytes)).collect();

    // Page faults take most of the time, and spread over threads. Registrations take turns, so that
    // another thread's launch waits in the driver behind one of them at most.
    let blocks: Vec<_> = unpooled.iter().map(|_| Mutex::new(None)).collect();
    let (turn, failure) = (Mutex::new(()), OnceLock::new());
    shared.thread_pool.for_each(unpooled.len(), &|index| {
        if failure.get().is_none() {
            match pin(stream, unpooled[index], &promise, &turn) {
                Ok(block) => *blocks[index].lock() = block,
                Err(error) => _ = failure.set(error),
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)?;

    let mut blocks = blocks.iter();
    let mut parts = Vec::with_capacity(sizes.len());
    for &bytes in sizes {
        let pinned = if is_unpooled(bytes) { blocks.next() } else { None };
        let mut allocation = match pinned.and_then(|block| block.lock().take()) {
            Some(allocation) => allocation,
            None => Allocation::pinned(stream, bytes)?.0,
        };
        // The caller never sees these bytes, so a copy to them is not the host's access.
        allocation.limits.is_configured = true;
        parts.push(Part::new(allocation, bytes));
    }
    Ok(parts)
}

/// Returns `None` if the driver will not register the pages, though it may still allocate some.
fn pin(
    stream: &Stream,
    bytes: usize,
    promise: &Promise,
    turn: &Mutex<()>,
) -> Result<Option<Allocation>> {
    let (shared, gate) = (stream.shared(), &stream.shared().gate);
    let refused = |cause| {
        Error::new(ErrorKind::OutOfMemory, format!("the system refused {}: {cause}", Bytes(bytes)))
    };
    let (mut pages, reservation): (Pages, Reservation) =
        shared.pinned.reserve_unpooled(bytes, &mut || Pages::new(bytes).map_err(refused))?;
    pages.prepare_for_pinning(gate.capabilities.numa_node);
    for byte in pages.as_mut_slice().iter_mut().step_by(PAGE) {
        // SAFETY: `byte` is a reference. The write is volatile since it changes no value.
        unsafe { std::ptr::write_volatile(byte, 0) };
    }
    promise.fulfil(bytes);

    let turn = turn.lock();
    // SAFETY: the block keeps the pages until it has unregistered them.
    let registered =
        gate.call(Call::Register, |backend| unsafe { backend.register(pages.address(), bytes) });
    drop(turn);
    let Ok(place) = registered else { return gate.check().map(|()| None) };
    // SAFETY: the block was just registered, and an allocation drops its owner after its work.
    let block =
        unsafe { OwnedBlock::new(gate, place, bytes, Origin::Registered, Some(Box::new(pages))) };
    Ok(Some(Allocation::new(stream, place, bytes, Backing::Owned(Box::new((block, reservation))))))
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
        if bytes < MIN_CHECKED || shortage(others).is_none() {
            return Ok(promise);
        }
        stream.shared().pinned.trim()?;
        let Some(available) = shortage(PROMISED.load(Relaxed) - bytes) else { return Ok(promise) };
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
