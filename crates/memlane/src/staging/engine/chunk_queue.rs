//! The chunks that are ready for the host, which threads claim in order with no lock.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use memlane_core::{Error, Result};

use super::StagedTransfer;

/// What [`ChunkQueue::take_chunk`] did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Took {
    Nothing,
    Chunk,
    /// It finished the last unfinished chunk of a batch.
    LastOfBatch,
}

pub(super) struct ChunkQueue<'a> {
    transfer: &'a dyn StagedTransfer,
    /// For each batch, its slot once it is open, and how many of its chunks are not done.
    batches: Vec<(AtomicPtr<u8>, AtomicUsize)>,
    /// The chunks before this one may be claimed.
    open: AtomicUsize,
    next: AtomicUsize,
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

    /// The open chunks that no thread has claimed.
    pub(super) fn unclaimed(&self) -> usize {
        self.open.load(Relaxed).saturating_sub(self.next.load(Relaxed))
    }

    pub(super) fn is_all_claimed(&self) -> bool {
        self.next.load(Relaxed) == self.transfer.starts()[self.batches.len()]
    }

    /// Does the next open chunk, if there is one, and then shows its part of the slot to `then`.
    pub(super) fn take_chunk(&self, then: impl FnOnce(&[u8])) -> Result<Took> {
        let claim = |next: usize| (next < self.open.load(Acquire)).then_some(next + 1);
        let Ok(chunk) = self.next.fetch_update(Relaxed, Relaxed, claim) else {
            return Ok(Took::Nothing);
        };
        let batch = self.transfer.starts().partition_point(|&start| start <= chunk) - 1;
        let ((slot, left), range) = (&self.batches[batch], self.transfer.in_slot(batch, chunk));
        // SAFETY: the batch is open, the chunk is claimed once, and the transfer keeps chunks apart.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(slot.load(Relaxed).add(range.start), range.len())
        };
        self.transfer.on_host(chunk, bytes)?;
        then(bytes);
        Ok(if left.fetch_sub(1, Release) == 1 { Took::LastOfBatch } else { Took::Chunk })
    }

    /// Stops every thread if `work` fails or panics, and keeps the first error.
    pub(super) fn stop_unless_ok<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        struct Stop<'a, 'b>(&'a ChunkQueue<'b>);
        impl Drop for Stop<'_, '_> {
            fn drop(&mut self) {
                self.0.stop();
            }
        }
        let stop = Stop(self);
        let made = work().inspect_err(|error| _ = self.error.set(error.clone()))?;
        std::mem::forget(stop);
        Ok(made)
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
