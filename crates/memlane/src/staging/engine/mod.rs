//! Runs a transfer through pinned slots, with the host and PCIe busy at the same time.
//!
//! Each batch has a slot, which is the host's for one phase and the device's for the other. Only the
//! caller talks to the driver, whose locks are slow to share, and only it blocks on the device.
//! ThreadPool take chunks of the batches that are the host's. One that finds none for a while leaves,
//! free to help another stream, and is asked back once this one moves.

mod chunk_queue;

use std::collections::VecDeque;
use std::ops::Range;

use memlane_core::Result;

use super::plan::Plan;
use crate::backend::Place;
use crate::context::Stream;
use crate::order::Stamp;
use crate::pool::Slot;
use chunk_queue::ChunkQueue;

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
    /// Submits a batch's ops on the slot at `slot`, on the caller's thread.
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
    let mut first = shared.slots.take(&timeline, transfer.slot_bytes())?;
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
    // It holds the slots, and outlives every helper's part in the transfer.
    let mut scheduler = Scheduler {
        stream,
        transfer,
        chunk_queue: &chunk_queue,
        started: 0,
        more_slots: plan.slots - 1,
        free: Vec::new(),
        with_host: Vec::new(),
        with_device: VecDeque::new(),
    };
    scheduler.receive(first);
    shared.thread_pool.run(plan.threads, &|| chunk_queue.help(), &mut |request_helpers| {
        chunk_queue.attempt(|| scheduler.lead(request_helpers, tick));
        chunk_queue.stop();
    });
    chunk_queue.outcome()
}

struct Scheduler<'a> {
    stream: &'a Stream,
    transfer: &'a dyn StagedTransfer,
    chunk_queue: &'a ChunkQueue<'a>,
    /// The batches that have been given a slot.
    started: usize,
    /// How many more slots may be taken.
    more_slots: usize,
    free: Vec<Slot<'a>>,
    with_host: Vec<(Slot<'a>, usize)>,
    /// Oldest first, each with the batch that the host gets next, if any.
    with_device: VecDeque<(Slot<'a>, Option<usize>)>,
}

impl<'a> Scheduler<'a> {
    fn lead(&mut self, request_helpers: &dyn Fn(usize), tick: &mut dyn FnMut()) -> Result<()> {
        let batches = self.transfer.starts().len() - 1;
        let mut idle = chunk_queue::idle_wait();
        while !self.chunk_queue.is_stopped() {
            if self.collect_from_host()? {
                tick();
            }
            if self.started < batches && self.start_batch()? {
                continue;
            }
            let needs_device = self.started < batches || !self.transfer.is_upload();
            // With nothing left for the host, there is no better way to pass the time than to block.
            if needs_device && self.collect_from_device(self.with_host.is_empty())? {
                continue;
            }
            if self.with_host.is_empty() {
                break;
            }
            self.chunk_queue.recall(request_helpers);
            if !self.chunk_queue.has_enough_helpers() && self.chunk_queue.take_chunk()? {
                idle = chunk_queue::idle_wait();
            } else {
                idle.snooze();
            }
        }
        Ok(())
    }

    /// Takes on a slot, which an earlier transfer's work may still use.
    fn receive(&mut self, slot: Slot<'a>) {
        if slot.last_use().is_some() {
            self.with_device.push_front((slot, None));
        } else {
            self.free.push(slot);
        }
    }

    /// Gives the next batch a slot. Returns `false` if there is none to be had now.
    fn start_batch(&mut self) -> Result<bool> {
        if self.free.is_empty() && self.more_slots > 0 {
            self.more_slots -= 1;
            match self
                .stream
                .shared()
                .slots
                .try_take(&self.stream.timeline(), self.transfer.slot_bytes())?
            {
                Some(slot) => self.receive(slot),
                None => self.more_slots = 0,
            }
        }
        let Some(slot) = self.free.pop() else {
            return Ok(false);
        };
        let batch = self.started;
        self.started += 1;
        if self.transfer.is_upload() {
            self.give_to_host(slot, batch)
        } else {
            self.give_to_device(slot, batch)
        }?;
        Ok(true)
    }

    fn give_to_host(&mut self, mut slot: Slot<'a>, batch: usize) -> Result<()> {
        let bytes = slot.bytes()?.as_mut_ptr();
        self.with_host.push((slot, batch));
        // SAFETY: batches come here in order. The slot has the transfer's size, the device is done with
        // it, and it stays in the list until its chunks are done or every helper has left.
        unsafe { self.chunk_queue.open(batch, bytes) };
        Ok(())
    }

    fn give_to_device(&mut self, mut slot: Slot<'a>, batch: usize) -> Result<()> {
        let several = self.transfer.starts().len() > 2;
        slot.submit(&self.stream.timeline(), several, &mut |place| {
            self.transfer.on_device(batch, place)
        })?;
        self.with_device.push_back((slot, (!self.transfer.is_upload()).then_some(batch)));
        Ok(())
    }

    /// Moves on the batches that the host is done with, in any order, so that one slow thread holds
    /// up only one slot. Returns whether there were any.
    fn collect_from_host(&mut self) -> Result<bool> {
        let before = self.with_host.len();
        while let Some(at) =
            self.with_host.iter().position(|&(_, batch)| self.chunk_queue.is_done(batch))
        {
            let (slot, batch) = self.with_host.remove(at);
            if self.transfer.is_upload() {
                self.give_to_device(slot, batch)?;
            } else {
                self.free.push(slot);
            }
        }
        Ok(self.with_host.len() < before)
    }

    /// Moves on the device's oldest slot, if it is done or this may `block` until it is.
    fn collect_from_device(&mut self, block: bool) -> Result<bool> {
        let is_ready = |slot: &Slot<'_>| {
            if block { Ok(true) } else { slot.last_use().map_or(Ok(true), Stamp::poll) }
        };
        if !self.with_device.front().map_or(Ok(false), |(slot, _)| is_ready(slot))? {
            return Ok(false);
        }
        match self.with_device.pop_front() {
            Some((slot, Some(batch))) => self.give_to_host(slot, batch)?,
            Some((mut slot, None)) => slot.wait().map(|()| self.free.push(slot))?,
            None => {}
        }
        Ok(true)
    }
}
