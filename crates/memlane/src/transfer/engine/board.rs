//! The chunks that are open to the host, which threads claim with no lock.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use memlane_core::{Error, Result};

use super::Job;

/// A worker leaves after finding no chunk for this long, which is several batches on a fast link.
const PATIENCE: Duration = Duration::from_micros(1000);
/// An idle thread spins this often before it lets other threads have its core.
const SPINS: usize = 64;
/// The workers beside which the caller takes no chunks.
const WELL_STAFFED: usize = 8;

pub(super) struct Board<'a> {
    job: &'a dyn Job,
    /// For each batch, its slot once it is open, and how many of its chunks are not done.
    batches: Vec<(AtomicPtr<u8>, AtomicUsize)>,
    /// The chunks before this one may be claimed.
    open: AtomicUsize,
    next: AtomicUsize,
    /// The workers that have left and not been asked back.
    absent: AtomicUsize,
    present: AtomicUsize,
    stopped: AtomicBool,
    error: OnceLock<Error>,
}

impl<'a> Board<'a> {
    pub(super) fn new(job: &'a dyn Job) -> Self {
        let batch =
            |chunks: &[usize]| (AtomicPtr::default(), AtomicUsize::new(chunks[1] - chunks[0]));
        Self {
            job,
            batches: job.starts().windows(2).map(batch).collect(),
            open: AtomicUsize::new(0),
            next: AtomicUsize::new(0),
            absent: AtomicUsize::new(0),
            present: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
            error: OnceLock::new(),
        }
    }

    /// # Safety
    /// Every earlier batch has been opened. `slot` is valid for the job's slot bytes, and nothing
    /// else uses them, until the batch is done or no thread takes chunks any more.
    pub(super) unsafe fn open(&self, batch: usize, slot: *mut u8) {
        self.batches[batch].0.store(slot, Relaxed);
        self.open.store(self.job.starts()[batch + 1], Release);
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
        let batch = self.job.starts().partition_point(|&start| start <= chunk) - 1;
        let ((slot, left), range) = (&self.batches[batch], self.job.in_slot(batch, chunk));
        // SAFETY: the batch is open, the chunk is claimed once, and the job keeps chunks apart.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(slot.load(Relaxed).add(range.start), range.len())
        };
        self.job.on_host(chunk, bytes)?;
        left.fetch_sub(1, Release);
        Ok(true)
    }

    /// A worker's part.
    pub(super) fn help(&self) {
        let chunks = self.job.starts()[self.batches.len()];
        self.present.fetch_add(1, Relaxed);
        self.attempt(|| {
            let (mut idle, mut since) = (0, Instant::now());
            while !self.is_stopped() && self.next.load(Relaxed) < chunks {
                if self.take_chunk()? {
                    (idle, since) = (0, Instant::now());
                } else if since.elapsed() < PATIENCE {
                    idle = pause(idle);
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
    pub(super) fn is_well_staffed(&self) -> bool {
        self.present.load(Relaxed) >= WELL_STAFFED
    }

    /// Asks back the workers that left, if there is now work for them.
    pub(super) fn recall(&self, recruit: &dyn Fn(usize)) {
        if self.absent.load(Relaxed) > 0 && self.next.load(Relaxed) + 1 < self.open.load(Relaxed) {
            recruit(self.absent.swap(0, Relaxed));
        }
    }

    /// Stops every thread if `work` fails or panics.
    pub(super) fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        struct Stop<'a, 'b>(&'a Board<'b>);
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

/// Passes a moment, for a thread that has found nothing to do `idle` times. Returns the new count.
pub(super) fn pause(idle: usize) -> usize {
    if idle < SPINS {
        std::hint::spin_loop()
    } else {
        std::thread::yield_now()
    }
    idle + 1
}
