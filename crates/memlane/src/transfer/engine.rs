//! Runs a job's pieces through pinned slots, on the caller's thread and any workers that come.
//!
//! A lane is a pair of slots that one thread alternates between. Only the caller ever blocks on the
//! device: a worker that finds the stream stalled puts its lane down and leaves, free to help
//! another stream, and the caller asks for help again once its stream moves.

#![forbid(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use memlane_core::{Error, Result};

use super::plan::SLOTS_PER_LANE;
use crate::lock::Lock;
use crate::order::Stamp;
use crate::pool::Slot;
use crate::stream::Stream;

/// A worker leaves after waiting this long for one slot.
const STALL: Duration = Duration::from_millis(4);
/// A waiting worker asks the driver this often. In between it sees what the others have learnt.
const ASK_EVERY: Duration = Duration::from_micros(20);

/// Work that is cut into pieces, which may run in any order and on any thread.
pub(super) trait Job: Sync {
    fn count(&self) -> usize;
    /// The size of slot that any piece fits in.
    fn slot_bytes(&self) -> usize;
    /// Submits a piece's ops on the slot, filling it first for an upload. With `soon`, the slot
    /// will be waited for while other pieces are queued behind it.
    fn begin(&self, index: usize, slot: &mut Slot<'_>, soon: bool) -> Result<()>;
    /// Whether pieces need [`Self::end`].
    fn has_end(&self) -> bool {
        false
    }
    /// Takes what a piece's ops left in the slot.
    fn end(&self, _index: usize, _slot: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Slots, the next to use first, each with the piece in it that has yet to end.
type Lane<'a> = smallvec::SmallVec<[(Slot<'a>, Option<usize>); SLOTS_PER_LANE]>;

struct Run<'a> {
    stream: &'a Stream,
    job: &'a dyn Job,
    next: AtomicUsize,
    /// Lanes that no thread is on.
    idle: Lock<Vec<Lane<'a>>>,
    /// Whether a worker has left since the caller last asked for help.
    deserted: AtomicBool,
    stopped: AtomicBool,
    error: OnceLock<Error>,
}

/// Runs every piece on up to `lanes` threads, or stops at the first error. `tick` is called on this
/// thread after each piece that it begins. The stream is the same queue on every thread.
pub(super) fn run(
    stream: &Stream,
    job: &dyn Job,
    lanes: usize,
    tick: &mut dyn FnMut(),
) -> Result<()> {
    let shared = stream.shared();
    let mut first = shared.slots.take(&stream.timeline(), job.slot_bytes())?;
    if job.count() == 1 {
        job.begin(0, &mut first, false)?;
        return if job.has_end() { job.end(0, first.bytes()?) } else { Ok(()) };
    }
    let run = Run {
        stream,
        job,
        next: AtomicUsize::new(0),
        idle: Lock::default(),
        deserted: AtomicBool::new(false),
        stopped: AtomicBool::new(false),
        error: OnceLock::new(),
    };
    let mut own: Lane<'_> = smallvec::smallvec![(first, None)];
    while run.has_pieces() {
        run.deserted.store(false, Relaxed);
        shared.workers.run(lanes, &|| run.help(), &mut || run.attempt(|| run.lead(&mut own, tick)));
    }
    for mut lane in std::iter::once(own).chain(std::mem::take(&mut *run.idle.lock())) {
        run.attempt(|| run.drain(&mut lane, true));
    }
    run.error.get().cloned().map_or(Ok(()), Err)
}

impl<'a> Run<'a> {
    fn has_pieces(&self) -> bool {
        !self.stopped.load(Relaxed) && self.next.load(Relaxed) < self.job.count()
    }

    /// Stops every lane if `work` fails or panics.
    fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let stop = Stop(&self.stopped);
        match work() {
            Ok(()) => std::mem::forget(stop),
            Err(error) => _ = self.error.set(error),
        }
    }

    /// The caller's part. It returns early when it is time to ask for help again.
    fn lead(&self, lane: &mut Lane<'a>, tick: &mut dyn FnMut()) -> Result<()> {
        while self.has_pieces() {
            self.step(lane, true)?;
            tick();
            if self.deserted.load(Relaxed) && lane[0].0.last_use().map_or(Ok(true), Stamp::poll)? {
                return Ok(());
            }
        }
        self.drain(lane, true)
    }

    /// A worker's part.
    fn help(&self) {
        let mut lane = self.idle.lock().pop().unwrap_or_default();
        self.attempt(|| {
            while self.has_pieces() {
                if !self.step(&mut lane, false)? {
                    self.deserted.store(!lane.is_empty(), Relaxed);
                    return Ok(());
                }
            }
            self.drain(&mut lane, false)
        });
        if !lane.is_empty() {
            self.idle.lock().push(lane);
        }
    }

    /// Begins one more piece, if any is left. Returns `false` if the lane has no slot ready for it.
    fn step(&self, lane: &mut Lane<'a>, block: bool) -> Result<bool> {
        let is_busy = |(slot, _): &(Slot<'_>, _)| slot.last_use().is_some();
        if lane.len() < SLOTS_PER_LANE && lane.first().is_none_or(is_busy) {
            let slots = &self.stream.shared().slots;
            if let Some(slot) = slots.try_take(&self.stream.timeline(), self.job.slot_bytes())? {
                lane.insert(0, (slot, None));
            }
        }
        if lane.is_empty() || !self.free(&mut lane[0], block)? {
            return Ok(false);
        }
        let index = self.next.fetch_add(1, Relaxed);
        if index < self.job.count() {
            self.job.begin(index, &mut lane[0].0, true)?;
            lane[0].1 = self.job.has_end().then_some(index);
        }
        lane.rotate_left(1);
        Ok(true)
    }

    /// Ends the pieces that are still in the lane.
    fn drain(&self, lane: &mut Lane<'a>, block: bool) -> Result<()> {
        for entry in lane.iter_mut().filter(|(_, piece)| piece.is_some()) {
            if self.stopped.load(Relaxed) || !self.free(entry, block)? {
                break;
            }
        }
        Ok(())
    }

    /// Waits for a slot and ends its piece. Unless it may `block`, it gives up on a stall.
    fn free(&self, (slot, piece): &mut (Slot<'a>, Option<usize>), block: bool) -> Result<bool> {
        if !block && !slot.last_use().map_or(Ok(true), watch)? {
            return Ok(false);
        }
        let bytes = slot.bytes()?;
        piece.take().map_or(Ok(()), |index| self.job.end(index, bytes))?;
        Ok(true)
    }
}

/// Returns whether the work finishes within [`STALL`].
fn watch(stamp: &Stamp) -> Result<bool> {
    let start = Instant::now();
    while !stamp.poll()? {
        let asked = Instant::now();
        if asked - start > STALL {
            return Ok(false);
        }
        while !stamp.is_known_done() && asked.elapsed() < ASK_EVERY {
            std::thread::yield_now();
        }
    }
    Ok(true)
}
