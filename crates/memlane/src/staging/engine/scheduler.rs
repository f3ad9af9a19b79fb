//! Moves slots between the host and the device, and decides how many helpers that takes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use memlane_core::Result;

use super::StagedTransfer;
use super::chunk_queue::ChunkQueue;
use crate::context::Stream;
use crate::order::Stamp;
use crate::pool::Slot;
use crate::staging::Threads;
use crate::staging::plan::{FEW_THREADS, Plan};

/// The number of helpers changes no more often than this, so that one change shows before the next.
const ADJUST_INTERVAL: Duration = Duration::from_micros(140);
/// While batches are still small and helpers on their way, an idle host says nothing of PCIe's speed.
const WARM_UP: Duration = Duration::from_micros(800);

/// Where there are many slots, several share an event, as long as this many events cover them all.
const MIN_EVENTS: usize = 12;

/// An upload of this many batches gets all its events, so that the next can reuse its slots one by one.
const MIN_OVERLAPPED: usize = 8;

/// What a step found.
pub(super) enum Progress {
    Moved,
    /// The host has chunks to do or to finish.
    WaitsForHost,
    /// The host has nothing until this work is done.
    WaitsForDevice(Stamp),
    Finished,
}

pub(super) struct Scheduler<'a> {
    stream: &'a Stream,
    transfer: &'a dyn StagedTransfer,
    chunk_queue: &'a ChunkQueue<'a>,
    /// The batches that have been given a slot, and those that the host is done with.
    started: usize,
    pub(super) collected: usize,
    /// How many more slots may be taken.
    more_slots: usize,
    /// No batch is started while so many chunks wait for a thread.
    max_unclaimed: usize,
    /// The last is taken first.
    free: Vec<Slot<'a>>,
    with_host: Vec<(Slot<'a>, usize)>,
    /// Oldest first, each with the batch that the host gets next, if any.
    with_device: VecDeque<(Slot<'a>, Option<usize>)>,
    /// Whether memory was pinned for the last slot.
    has_pinned: bool,
    /// The batches submitted since the last that has an event.
    unmarked: usize,
    batches_per_event: usize,
    pub(super) helpers: usize,
    min_helpers: usize,
    max_helpers: usize,
    next_adjustment: Instant,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(
        stream: &'a Stream,
        transfer: &'a dyn StagedTransfer,
        chunk_queue: &'a ChunkQueue<'a>,
        plan: &Plan<'_>,
        first: Slot<'a>,
    ) -> Self {
        // Starting a batch only when it is needed keeps a few slots in use, and cached, while the host is the
        // slower side. That takes a caller which neither sleeps nor stalls, since only it can get more slots.
        let Threads { count, expect_stalls, .. } = plan.threads;
        let starts_late =
            transfer.is_upload() && count > FEW_THREADS && plan.never_sleeps && !expect_stalls;
        let mut scheduler = Self {
            stream,
            transfer,
            chunk_queue,
            started: 0,
            collected: 0,
            more_slots: plan.slots - 1,
            max_unclaimed: if starts_late { count + 1 } else { usize::MAX },
            free: Vec::new(),
            with_host: Vec::new(),
            with_device: VecDeque::new(),
            has_pinned: false,
            unmarked: 0,
            batches_per_event: (plan.slots / MIN_EVENTS).max(1),
            helpers: count - 1,
            // On a busy host work comes in bursts, and a helper that left would be slow to come back.
            min_helpers: if expect_stalls { count - 1 } else { 1 },
            max_helpers: count - 1,
            next_adjustment: Instant::now() + WARM_UP,
        };
        scheduler.receive(first);
        scheduler
    }

    /// Moves on every slot that is ready. With `may_take_slots` it can block, which a helper must not.
    pub(super) fn step(&mut self, may_take_slots: bool) -> Result<Progress> {
        let batches = self.transfer.starts().len() - 1;
        let (mut moved, mut polls) = (false, true);
        while !self.chunk_queue.is_stopped() {
            let needs_device = self.started < batches || !self.transfer.is_upload();
            // All that the device is done with comes first, so that it gets new batches together.
            polls = polls && needs_device && self.collect_from_device()?;
            if !(polls
                || self.collect_from_host()?
                || (self.started < batches && self.start_batch(may_take_slots)?))
            {
                break;
            }
            moved = true;
            // Pinning a slot is slow, and helpers that ran out of chunks meanwhile should be asked back.
            if std::mem::take(&mut self.has_pinned) {
                break;
            }
        }
        let oldest = self.with_device.front().and_then(|(slot, _)| slot.last_use());
        Ok(match oldest {
            _ if self.collected == batches => Progress::Finished,
            _ if moved => Progress::Moved,
            Some(stamp) if self.with_host.is_empty() => Progress::WaitsForDevice(stamp.clone()),
            _ => Progress::WaitsForHost,
        })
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
    fn start_batch(&mut self, may_take_slots: bool) -> Result<bool> {
        if self.chunk_queue.unclaimed() >= self.max_unclaimed {
            return Ok(false);
        }
        if self.free.is_empty() && self.more_slots > 0 && may_take_slots {
            self.more_slots -= 1;
            let slots = &self.stream.shared().slots;
            let pinned = slots.driver_allocations();
            match slots.try_take(&self.stream.timeline(), self.transfer.slot_bytes())? {
                Some(slot) => self.receive(slot),
                None => self.more_slots = 0,
            }
            self.has_pinned = slots.driver_allocations() != pinned;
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
        let batches = self.transfer.starts().len() - 1;
        // Nobody waits for the slots of a short upload. A poll records the event that is still missing.
        let is_awaited = batches > 1
            && (!self.transfer.is_upload() || self.started < batches || batches >= MIN_OVERLAPPED);
        self.unmarked = (self.unmarked + 1) % self.batches_per_event;
        let soon = is_awaited && self.unmarked == 0;
        slot.submit(&self.stream.timeline(), soon, &mut |place| {
            self.transfer.on_device(batch, place)
        })?;
        self.with_device.push_back((slot, (!self.transfer.is_upload()).then_some(batch)));
        Ok(())
    }

    /// Moves on a batch that the host is done with. They are taken in any order, so that one slow thread
    /// holds up only one slot. Returns whether there was one.
    fn collect_from_host(&mut self) -> Result<bool> {
        let is_done = |&(_, batch): &(Slot<'_>, usize)| self.chunk_queue.is_done(batch);
        let Some(at) = self.with_host.iter().position(is_done) else {
            return Ok(false);
        };
        let (slot, batch) = self.with_host.remove(at);
        if self.transfer.is_upload() {
            self.give_to_device(slot, batch)?;
        } else {
            self.free.push(slot);
        }
        self.collected += 1;
        Ok(true)
    }

    /// Moves on the device's oldest slot. Returns whether it was done.
    fn collect_from_device(&mut self) -> Result<bool> {
        let is_done = |(slot, _): &(Slot<'_>, _)| slot.last_use().map_or(Ok(true), Stamp::poll);
        if !self.with_device.front().map_or(Ok(false), is_done)? {
            return Ok(false);
        }
        self.adjust_helpers();
        match self.with_device.pop_front() {
            Some((slot, Some(batch))) => self.give_to_host(slot, batch)?,
            Some((mut slot, None)) => slot.wait().map(|()| self.free.push(slot))?,
            None => {}
        }
        Ok(true)
    }

    /// Keeps as many helpers as PCIe can feed. It is called as a slot comes back from the device: if the
    /// host ran out of chunks before that, it is the faster side.
    fn adjust_helpers(&mut self) {
        let now = Instant::now();
        if now < self.next_adjustment {
            return;
        }
        let (on_host, on_device) = (self.with_host.len(), self.with_device.len());
        let helpers = if on_host >= on_device {
            (self.helpers + if on_device == 1 { 2 } else { 1 }).min(self.max_helpers)
        } else if self.chunk_queue.unclaimed() == 0 && self.helpers > self.min_helpers {
            self.helpers - 1
        } else {
            return;
        };
        (self.helpers, self.next_adjustment) = (helpers, now + ADJUST_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::ops::Range;

    use super::*;
    use crate::context::Device;
    use crate::memory::DeviceBuffer;
    use crate::staging::Grain;
    use crate::sync::Mutex;

    #[test]
    fn an_upload_whose_device_keeps_up_goes_through_few_slots() {
        const BYTES: usize = 128 << 20;
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        ctx.set_staging_threads(1);
        let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, BYTES);
        let places = Mutex::new(HashSet::new());
        let produce = |range: Range<usize>, chunk: &mut [u8]| {
            chunk.fill(1);
            if range.start >= BYTES / 2 {
                places.lock().insert((chunk.as_ptr().addr(), chunk.len()));
            }
            ctx.stream().synchronize()
        };
        let grain = Grain::Copy(Threads { count: 16, ..Threads::ALONE });
        ctx.stream().produce(buffer.part.span_mut(), grain, &produce).unwrap();
        let used: usize = places.lock().iter().map(|&(_, len)| len).sum();
        assert!(used <= 20 << 20, "{used} bytes of slots");
        assert!(buffer.to_vec().unwrap() == vec![1; BYTES]);
    }
}
