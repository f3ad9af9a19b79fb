//! The chunks that are ready for the host, which threads claim in order with no lock.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use memlane_core::{Error, Result};

use super::StagedTransfer;
use crate::sync::Backoff;

/// A helper leaves after finding no chunk for this long, which is several batches on a fast link.
const IDLE_TIMEOUT: Duration = Duration::from_micros(1000);
/// An idle thread spins for this long before it lets other threads have its core.
const SPIN_TIME: Duration = Duration::from_micros(4);
/// With this many helpers, the caller takes no chunks, and so hands slots on without delay.
const ENOUGH_HELPERS: usize = 8;

pub(super) struct ChunkQueue<'a> {
    transfer: &'a dyn StagedTransfer,
    /// For each batch, its slot once it is open, and how many of its chunks are not done.
    batches: Vec<(AtomicPtr<u8>, AtomicUsize)>,
    /// The chunks before this one may be claimed.
    open: AtomicUsize,
    next: AtomicUsize,
    /// The helpers that have left and not been asked back.
    absent: AtomicUsize,
    present: AtomicUsize,
    stopped: AtomicBool,
    error: OnceLock<Error>,
}

impl<'a> ChunkQueue<'a> {
    pub(super) fn new(transfer: &'a dyn StagedTransfer) -> Self {
        let batch =
            |chunks: &[usize]| (AtomicPtr::default(), AtomicUsize::new(chunks[1] - chunks[0]));
        Self {
            transfer,
            batches: transfer.starts().windows(2).map(batch).collect(),
            open: AtomicUsize::new(0),
            next: AtomicUsize::new(0),
            absent: AtomicUsize::new(0),
            present: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
            error: OnceLock::new(),
        }
    }

    /// # Safety
    /// Every earlier batch has been opened. `slot` is valid for the transfer's slot bytes, and nothing
    /// else uses them, until the batch is done or no thread takes chunks any more.
    pub(super) unsafe fn open(&self, batch: usize, slot: *mut u8) {
        self.batches[batch].0.store(slot, Relaxed);
        self.open.store(self.transfer.starts()[batch + 1], Release);
    }

    pub(super) fn is_done(&self, batch: usize) -> bool {
        self.batches[batch].1.load(Acquire) == 0
    }

    /// Does the next open chunk. Returns `false` if there is none.
    pub(super) fn take_chunk(&self) -> Result<bool> {
        let claim = |next: usize| (next < self.open.load(Acquire)).then_some(next + 1);
        let Ok(chunk) = self.next.fetch_update(Relaxed, Relaxed, claim) else {
            return Ok(false);
        };
        let batch = self.transfer.starts().partition_point(|&start| start <= chunk) - 1;
        let ((slot, left), range) = (&self.batches[batch], self.transfer.in_slot(batch, chunk));
        // SAFETY: the batch is open, the chunk is claimed once, and the transfer keeps chunks apart.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(slot.load(Relaxed).add(range.start), range.len())
        };
        self.transfer.on_host(chunk, bytes)?;
        left.fetch_sub(1, Release);
        Ok(true)
    }

    /// A helper's part.
    pub(super) fn help(&self) {
        let chunks = self.transfer.starts()[self.batches.len()];
        self.present.fetch_add(1, Relaxed);
        self.attempt(|| {
            let mut idle = idle_wait();
            while !self.is_stopped() && self.next.load(Relaxed) < chunks {
                if self.take_chunk()? {
                    idle = idle_wait();
                } else if idle.elapsed() < IDLE_TIMEOUT {
                    idle.snooze();
                } else {
                    self.absent.fetch_add(1, Relaxed);
                    break;
                }
            }
            Ok(())
        });
        self.present.fetch_sub(1, Relaxed);
    }

    /// Whether the caller does more good by moving slots on promptly than by taking chunks.
    pub(super) fn has_enough_helpers(&self) -> bool {
        self.present.load(Relaxed) >= ENOUGH_HELPERS
    }

    /// Asks back the helpers that left, if there is now work for them.
    pub(super) fn recall(&self, request_helpers: &dyn Fn(usize)) {
        if self.absent.load(Relaxed) > 0 && self.next.load(Relaxed) + 1 < self.open.load(Relaxed) {
            request_helpers(self.absent.swap(0, Relaxed));
        }
    }

    /// Stops every thread if `work` fails or panics.
    pub(super) fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        struct Stop<'a, 'b>(&'a ChunkQueue<'b>);
        impl Drop for Stop<'_, '_> {
            fn drop(&mut self) {
                self.0.stop();
            }
        }
        let stop = Stop(self);
        match work() {
            Ok(()) => std::mem::forget(stop),
            Err(error) => _ = self.error.set(error),
        }
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// The first error, once every thread has left.
    pub(super) fn outcome(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }
}

/// The wait of a thread that has just run out of chunks.
pub(super) fn idle_wait() -> Backoff {
    Backoff::new(SPIN_TIME, Duration::MAX)
}
