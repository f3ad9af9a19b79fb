//! The pinned slots that staged transfers pass through, within one budget for each context.
//!
//! Each transfer is promised a share of the budget: little more than half of what is left, so that one
//! stuck behind a stalled stream leaves room for the next. When nothing is left, a transfer still gets
//! one small slot over the budget, rather than wait for another stream. Slots go back to the driver only
//! on `trim`, because freeing pinned memory waits for every stream of the card.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::{Arena, Lease, Upstream};
use crate::backend::Place;
use crate::order::{Pending, Stamp, Timeline};
use crate::os::PAGE;
use crate::sync::Mutex;

const DEFAULT_BUDGET: usize = 128 << 20;
/// A stream with this many slots in flight waits for its oldest rather than take another.
const MAX_IN_FLIGHT: usize = 256;
/// A stream that submits small transfers records an event once in this many.
const SLOTS_PER_EVENT: usize = 32;

#[derive(Debug)]
struct Held {
    lease: Lease,
    place: Place,
    bytes: usize,
    /// The last work that used it.
    last: Option<Stamp>,
}

impl Held {
    fn is_on(&self, timeline: &Timeline) -> bool {
        self.last.as_ref().is_some_and(|stamp| stamp.timeline.id == timeline.id)
    }
}

pub(crate) struct Slots {
    pub(crate) pool: super::OwnedPool,
    arena: Arc<Arena>,
    /// Slots whose transfer has returned while the device still uses them, oldest first.
    in_flight: Mutex<VecDeque<Held>>,
    promised: AtomicUsize,
}

impl Slots {
    pub(crate) fn new(upstream: Upstream) -> Self {
        let pool = super::OwnedPool::new(upstream, super::Preference::Slabs, usize::MAX);
        pool.accounting.limit.store(DEFAULT_BUDGET, Relaxed);
        Self {
            arena: pool.create_arena(0),
            pool,
            in_flight: Mutex::default(),
            promised: AtomicUsize::new(0),
        }
    }

    pub(crate) fn budget(&self) -> usize {
        self.pool.accounting.limit.load(Relaxed)
    }

    /// Promises a transfer on `timeline` up to `want` bytes.
    pub(crate) fn share(&self, timeline: &Timeline, want: usize) -> Share<'_> {
        self.reap(true);
        let others: usize = self
            .in_flight
            .lock()
            .iter()
            .filter(|held| !held.is_on(timeline))
            .map(|held| held.bytes)
            .sum();
        let budget = self.budget();
        let mut bytes = 0;
        let _ = self.promised.fetch_update(Relaxed, Relaxed, |promised| {
            // An eighth is kept for transfers that find nothing left, and for uneven slots.
            let left = (budget - budget / 8).saturating_sub(promised + others);
            bytes = want.min(budget / 2).min(left / 8 * 5);
            Some(promised + bytes)
        });
        Share { slots: self, bytes }
    }

    /// Takes a slot of at least `bytes`, which may still be in use on `timeline`. Returns `None`
    /// if the budget has no room.
    pub(crate) fn try_take(&self, timeline: &Timeline, bytes: usize) -> Result<Option<Slot<'_>>> {
        let bytes = bytes.next_multiple_of(PAGE);
        self.reap(false);
        if let Some(slot) = self.take_own_if_many(timeline, bytes)? {
            return Ok(Some(slot));
        }
        let mut found = self.pool.borrow(super::Request {
            fit: super::tlsf::Fit { exact: false, max_slab: usize::MAX, cuts_large_pages: true },
            ..self.pool.request(bytes)
        });
        if found.is_none() {
            self.reap(true);
            found = self.pool.borrow(super::Request {
                fit: super::tlsf::Fit {
                    exact: false,
                    max_slab: usize::MAX,
                    cuts_large_pages: true,
                },
                ..self.pool.request(bytes)
            });
        }
        if found.is_none() {
            let reserved = self.pool.accounting.reserved.load(Relaxed);
            let want = self.pool.sizing.slab_for(bytes, reserved, self.budget(), false);
            found = self.pool.grow_by_slab(&self.arena, self.pool.request(bytes), want)?;
        }
        Ok(found.map(|block| self.slot(block.lease, block.place, bytes)))
    }

    /// Like [`Self::try_take`], but passes the budget rather than wait for another stream.
    pub(crate) fn take(&self, timeline: &Timeline, bytes: usize) -> Result<Slot<'_>> {
        loop {
            if let Some(slot) = self.try_take(timeline, bytes)? {
                return Ok(slot);
            }
            match self.take_oldest(timeline, |_, _| true) {
                Some(mut oldest) => oldest.wait()?,
                None => break,
            }
        }
        let bytes = bytes.next_multiple_of(PAGE);
        self.pool.accounting.reserved.fetch_add(bytes, Relaxed);
        match self.pool.add_slab(&self.arena, self.pool.request(bytes), bytes)? {
            Some(block) => Ok(self.slot(block.lease, block.place, bytes)),
            None => Err(self.pool.out_of_memory(bytes)),
        }
    }

    /// Bounds what one stream keeps in flight, by making it reuse its own slots.
    fn take_own_if_many(&self, timeline: &Timeline, bytes: usize) -> Result<Option<Slot<'_>>> {
        let many = |count: usize, held: usize| count >= MAX_IN_FLIGHT || held >= self.budget() / 8;
        while let Some(mut oldest) = self.take_oldest(timeline, many) {
            if oldest.held().bytes == bytes {
                return Ok(Some(oldest));
            }
            oldest.wait()?;
        }
        Ok(None)
    }

    /// Takes the timeline's oldest slot in flight, if `when` accepts how many it has and their size.
    fn take_oldest(
        &self,
        timeline: &Timeline,
        when: impl Fn(usize, usize) -> bool,
    ) -> Option<Slot<'_>> {
        let mut in_flight = self.in_flight.lock();
        let own = in_flight.iter().filter(|held| held.is_on(timeline));
        let (count, bytes) =
            own.fold((0, 0), |(count, bytes), held| (count + 1, bytes + held.bytes));
        let oldest = in_flight
            .iter()
            .position(|held| held.is_on(timeline))
            .filter(|_| when(count, bytes))?;
        Some(Slot { slots: self, held: in_flight.remove(oldest) })
    }

    fn slot(&self, lease: Lease, place: Place, bytes: usize) -> Slot<'_> {
        Slot { slots: self, held: Some(Held { lease, place, bytes, last: None }) }
    }

    /// Returns finished slots to the pool. With `ask`, the driver is asked which they are.
    fn reap(&self, ask: bool) {
        let mut busy: Vec<u64> = Vec::new();
        self.in_flight.lock().retain(|held| {
            let done = held.last.as_ref().is_none_or(|stamp| {
                let id = stamp.timeline.id;
                let asked = || ask && !busy.contains(&id) && stamp.poll().unwrap_or(false);
                let done = stamp.is_known_done() || asked();
                if ask && !done && !busy.contains(&id) {
                    busy.push(id);
                }
                done
            });
            if done {
                self.put_back(held, Pending::default());
            }
            !done
        });
    }

    fn put_back(&self, held: &Held, mut pending: Pending) {
        self.arena.lock().put(held.lease.class, held.lease.node, &mut pending);
    }

    /// Gives back every slot that no running transfer holds.
    pub(crate) fn trim(&self) -> Result<()> {
        let stamps: Vec<Stamp> =
            self.in_flight.lock().iter().filter_map(|held| held.last.clone()).collect();
        let waited = stamps.iter().try_for_each(Stamp::wait);
        self.reap(false);
        waited.and(self.pool.trim())
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        let in_flight = std::mem::take(self.in_flight.get_mut());
        if self.pool.upstream.gate.is_forked() {
            return std::mem::forget(in_flight);
        }
        for mut held in in_flight {
            let mut pending = Pending::default();
            held.last.take().into_iter().for_each(|stamp| pending.add(stamp));
            self.put_back(&held, pending);
        }
    }
}

/// The part of the budget that one transfer may fill.
pub(crate) struct Share<'a> {
    slots: &'a Slots,
    pub(crate) bytes: usize,
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.slots.promised.fetch_sub(self.bytes, Relaxed);
    }
}

/// Page-aligned pinned memory that one thread holds. Dropping it never waits.
pub(crate) struct Slot<'a> {
    slots: &'a Slots,
    /// `None` only while dropping.
    held: Option<Held>,
}

impl Slot<'_> {
    fn held(&mut self) -> &mut Held {
        self.held.as_mut().expect("a slot is held until it drops")
    }

    /// The work that must finish before the host may touch the slot.
    pub(crate) fn last_use(&self) -> Option<&Stamp> {
        self.held.as_ref()?.last.as_ref()
    }

    pub(crate) fn wait(&mut self) -> Result<()> {
        self.last_use().map_or(Ok(()), Stamp::wait)?;
        self.held().last = None;
        Ok(())
    }

    /// Waits for the slot's last use, and returns its bytes, which hold whatever they held.
    pub(crate) fn bytes(&mut self) -> Result<&mut [u8]> {
        self.wait()?;
        let held = self.held();
        // SAFETY: the lease gives this slot the bytes alone, the device has finished with them, and
        // pages from the system or a driver hold fixed values.
        Ok(unsafe { std::slice::from_raw_parts_mut(held.place.host_ptr(), held.bytes) })
    }

    /// Lets `work` submit ops on `timeline` that use the slot, and notes them even if it fails.
    /// With `soon`, the slot will be waited for while later work is queued behind it.
    pub(crate) fn submit(
        &mut self,
        timeline: &Arc<Timeline>,
        soon: bool,
        work: &mut dyn FnMut(Place) -> Result<()>,
    ) -> Result<()> {
        self.wait()?;
        let outcome = work(self.held().place);
        let crowded = || self.slots.in_flight.lock().len() % SLOTS_PER_EVENT == SLOTS_PER_EVENT - 1;
        self.held().last =
            Some(if soon || crowded() { timeline.now_exactly() } else { timeline.now() });
        outcome
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        match self.held.take() {
            Some(held) if held.last.is_some() => self.slots.in_flight.lock().push_back(held),
            Some(held) => self.slots.put_back(&held, Pending::default()),
            None => {}
        }
    }
}
