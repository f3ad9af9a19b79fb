//! Runs a transfer through pinned slots, with the host and PCIe busy at the same time.
//!
//! Each batch has a slot, which is the host's for one phase and the device's for the other. The caller and
//! its helpers take chunks of the batches that are the host's. Only the caller blocks on the device: a helper
//! that finds no chunk for a while leaves, free to help another stream, and is asked back once this one moves.

mod chunk_queue;
mod scheduler;
mod team;
mod trail;

use std::ops::Range;
use std::time::Instant;

use memlane_core::Result;

use super::plan::Plan;
use crate::backend::Place;
use crate::context::Stream;
use chunk_queue::ChunkQueue;
use scheduler::Scheduler;
use team::Team;

/// Work that is cut into batches, each one turn of a slot, and those into chunks.
///
/// # Safety
/// The chunks of a batch lie apart in its slot, and inside [`Self::slot_bytes`].
pub(crate) unsafe trait StagedTransfer: Sync {
    /// Whether the host's phase comes first.
    fn is_upload(&self) -> bool;
    /// The first chunk of each batch, then the number of chunks. It rises strictly from 0.
    fn starts(&self) -> &[usize];
    fn slot_bytes(&self) -> usize;
    /// Where a chunk lies in its batch's slot.
    fn in_slot(&self, batch: usize, chunk: usize) -> Range<usize>;
    /// Fills or drains a chunk, on any thread.
    fn on_host(&self, chunk: usize, bytes: &mut [u8]) -> Result<()>;
    /// Submits a batch's ops on the slot at `slot`, on any thread but on one at a time.
    fn on_device(&self, batch: usize, slot: Place) -> Result<()>;
}

/// Runs the transfer, or stops at its first error. `tick` is called on this thread as batches end.
pub(crate) fn run(
    stream: &Stream,
    transfer: &dyn StagedTransfer,
    plan: &Plan<'_>,
    tick: &mut dyn FnMut(),
) -> Result<()> {
    let (shared, timeline) = (stream.shared(), stream.timeline());
    let mut first = match plan.take_first_slot()? {
        Some(slot) if slot.len() >= transfer.slot_bytes() => slot,
        too_small => {
            drop(too_small);
            shared.slots.take(&timeline, transfer.slot_bytes())?
        }
    };
    if transfer.starts() == [0, 1] {
        if transfer.is_upload() {
            transfer.on_host(0, &mut first.bytes()?[transfer.in_slot(0, 0)])?;
        }
        first.submit(&timeline, false, &mut |slot| transfer.on_device(0, slot))?;
        return if transfer.is_upload() {
            Ok(())
        } else {
            transfer.on_host(0, &mut first.bytes()?[transfer.in_slot(0, 0)])
        };
    }
    let chunk_queue = ChunkQueue::new(transfer);
    let scheduler = Scheduler::new(stream, transfer, &chunk_queue, plan, first);
    let team = Team::new(stream, plan, &chunk_queue, scheduler);
    let mut ended = None;
    shared.thread_pool.run(
        plan.threads.count,
        &|helper| _ = chunk_queue.stop_unless_ok(|| team.help(helper)),
        &mut |caller| {
            let _ = chunk_queue.stop_unless_ok(|| team.lead(caller, tick));
            chunk_queue.stop();
            ended = (caller.helpers() > 0).then(Instant::now);
        },
    );
    chunk_queue.outcome()?;
    // A helper that lost its core after its last chunk has timed nothing itself.
    ended.inspect(|ended| shared.thread_pool.note_leaving(ended.elapsed()));
    Ok(())
}
