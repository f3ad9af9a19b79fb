//! The pinned slots that staged transfers pass through, within one limit for each context.
//!
//! Each transfer is promised a share of the limit: little more than half of what is left, so that one
//! stuck behind a stalled stream leaves room for the next. When nothing is left, a transfer still gets
//! one small slot over the limit, rather than wait for another stream.
//!
//! Freeing pinned memory waits for every stream of the card. So slabs go back to the driver only on `trim`,
//! and those over the limit on a thread of their own.

mod in_flight;
mod slabs;
mod slot;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use memlane_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::upstream::{Slab, Upstream};
use crate::diagnostics::Bytes;
use crate::order::{Stamp, Timeline};
use crate::os::PAGE;
use crate::sync::{Mutex, threads};
use in_flight::InFlight;
use slabs::{Extent, SLAB, Slabs};
pub(crate) use slot::Slot;

/// The slot that a transfer gets even when the limit leaves nothing.
pub(crate) const MIN_SLOT: usize = 64 << 10;
const DEFAULT_LIMIT: usize = 128 << 20;
/// A stream with this many slots in flight waits for its oldest rather than take another.
const MAX_IN_FLIGHT: usize = 256;

#[derive(Default)]
struct State {
    slabs: Slabs,
    in_flight: InFlight,
    /// The thread that last freed slabs over the limit.
    shrinker: Option<JoinHandle<()>>,
}

/// The driver, and a count of what it has given.
struct Source {
    upstream: Upstream,
    /// Raised before the driver is asked, so that the limit holds under any number of threads.
    reserved: AtomicUsize,
    driver_allocations: AtomicUsize,
}

impl Source {
    /// Frees what it can and returns the first error. A slab that fails is leaked, and stays counted.
    fn free(&self, unused: Vec<Slab>) -> Result<()> {
        let outcomes = unused.into_iter().map(|slab| {
            let bytes = slab.bytes;
            // SAFETY: every part of the slab has come back, which none does before its work has finished.
            let freed = unsafe { self.upstream.free(slab) };
            freed.map(|()| _ = self.reserved.fetch_sub(bytes, Relaxed))
        });
        outcomes.fold(Ok(()), Result::and)
    }
}

pub(crate) struct Slots {
    source: Arc<Source>,
    state: Mutex<State>,
    limit: AtomicUsize,
    promised: AtomicUsize,
}

impl Slots {
    pub(crate) fn new(upstream: Upstream) -> Self {
        let source = Source { upstream, reserved: 0.into(), driver_allocations: 0.into() };
        Self {
            source: Arc::new(source),
            state: Mutex::default(),
            limit: DEFAULT_LIMIT.into(),
            promised: 0.into(),
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
        if !self.source.upstream.gate.is_forked() && self.reserved() > bytes {
            // A failure leaves the slab counted, and the next call that needs the device reports it.
            let _ = self.trim();
        }
    }

    pub(crate) fn reserved(&self) -> usize {
        self.source.reserved.load(Relaxed)
    }

    pub(crate) fn driver_allocations(&self) -> usize {
        self.source.driver_allocations.load(Relaxed)
    }

    /// Promises a transfer on `timeline` up to `want` bytes.
    pub(crate) fn share(&self, timeline: &Timeline, want: usize) -> Share<'_> {
        self.reap(true);
        let (all, in_flight) = {
            let in_flight = &self.state.lock().in_flight;
            (in_flight.bytes(), in_flight.on(timeline.id).1)
        };
        let (limit, mut bytes) = (self.limit(), 0);
        let _ = self.promised.fetch_update(Relaxed, Relaxed, |promised| {
            let left = limit.saturating_sub(promised + all - in_flight);
            bytes = want.min(limit / 2).min(left / 8 * 5);
            Some(promised + bytes)
        });
        Share { slots: self, bytes, in_flight }
    }

    /// The bytes, in whole slabs, that [`Self::pin_ahead`] would add to `reserved`.
    fn shortfall(&self, bytes: usize, reserved: usize) -> usize {
        let is_faster = self.source.upstream.gate.capabilities.pins_by_registering;
        if is_faster { bytes.min(self.limit()).saturating_sub(reserved) / SLAB * SLAB } else { 0 }
    }

    pub(crate) fn is_short_of(&self, bytes: usize) -> bool {
        self.shortfall(bytes, self.reserved()) > 0
    }

    /// Pins slabs until they add up to about `bytes`. All at once keeps every thread busy, where one by one
    /// would hold the transfer up each time. A failure is left for the slot that then needs the slab.
    pub(crate) fn pin_ahead(&self, bytes: usize) {
        let (Source { upstream, reserved, .. }, mut left) = (&*self.source, 0);
        let added = reserved.fetch_update(Relaxed, Relaxed, |reserved| {
            left = self.shortfall(bytes, reserved);
            (left > 0).then_some(reserved + left)
        });
        if added.is_err() {
            return;
        }
        for pages in upstream.fault_in(SLAB, left / SLAB) {
            // The limit may have been lowered meanwhile.
            if self.reserved() > self.limit() {
                break;
            }
            left -= SLAB;
            let Ok(Some(slab)) = self.count(upstream.allocate_on(Some(pages), SLAB), SLAB) else {
                break;
            };
            self.state.lock().slabs.add(slab, 0);
        }
        reserved.fetch_sub(left, Relaxed);
    }

    /// Takes a slot of at least `bytes`, which may still be in use on `timeline`. Returns `None`
    /// if the limit leaves no room.
    pub(crate) fn try_take(&self, timeline: &Timeline, bytes: usize) -> Result<Option<Slot<'_>>> {
        let bytes = bytes.next_multiple_of(PAGE);
        self.reap(false);
        if self.reserved() > self.limit().max(MIN_SLOT) {
            self.shrink();
        }
        // What one stream keeps in flight is bounded, by making it reuse its own slots.
        let many = |count: usize, held: usize| count >= MAX_IN_FLIGHT || held >= self.limit() / 8;
        while let Some(mut oldest) = self.take_oldest(timeline, many) {
            if oldest.len() == bytes {
                return Ok(Some(oldest));
            }
            oldest.wait()?;
        }
        let take_free = || self.state.lock().slabs.take(bytes);
        let found = take_free().or_else(|| {
            self.reap(true);
            take_free()
        });
        let found = found.map_or_else(|| self.grow(bytes), |extent| Ok(Some(extent)))?;
        Ok(found.map(|extent| Slot::new(self, extent, None)))
    }

    /// Like [`Self::try_take`], but waits for the timeline's own slots before it gives up.
    pub(crate) fn take_within_limit(
        &self,
        timeline: &Timeline,
        bytes: usize,
    ) -> Result<Option<Slot<'_>>> {
        loop {
            if let Some(slot) = self.try_take(timeline, bytes)? {
                return Ok(Some(slot));
            }
            match self.take_oldest(timeline, |_, _| true) {
                Some(mut oldest) => oldest.wait()?,
                None => return Ok(None),
            }
        }
    }

    /// Like [`Self::take_within_limit`], but passes the limit rather than wait for another stream.
    pub(crate) fn take(&self, timeline: &Timeline, bytes: usize) -> Result<Slot<'_>> {
        if let Some(slot) = self.take_within_limit(timeline, bytes)? {
            return Ok(slot);
        }
        let bytes = bytes.next_multiple_of(PAGE);
        self.source.reserved.fetch_add(bytes, Relaxed);
        let extent = self.add_slab(bytes, bytes)?.ok_or_else(|| {
            let (asked, held) = (Bytes(bytes), Bytes(self.reserved()));
            let message =
                format!("out of pinned memory: staging asked for {asked}, and holds {held}");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        Ok(Slot::new(self, extent, None))
    }

    /// Cuts `bytes` from a new slab, if the limit and the driver allow one.
    fn grow(&self, bytes: usize) -> Result<Option<Extent>> {
        let mut size = 0;
        let reserved = self.source.reserved.fetch_update(Relaxed, Relaxed, |reserved| {
            let room = self.limit().saturating_sub(reserved);
            size = slabs::slab_for(bytes, reserved, room);
            (size <= room).then(|| reserved + size)
        });
        reserved.map_or(Ok(None), |_| self.add_slab(size, bytes))
    }

    /// Adds a slab of `size`, which is counted already. `None` means that the driver has no memory.
    fn add_slab(&self, size: usize, bytes: usize) -> Result<Option<Extent>> {
        let slab = self.count(self.source.upstream.allocate(size), size)?;
        Ok(slab.map(|slab| self.state.lock().slabs.add(slab, bytes)))
    }

    /// Brings the counts in line with the driver's answer to a request for `size`.
    fn count(&self, answer: Result<Slab>, size: usize) -> Result<Option<Slab>> {
        let Source { reserved, driver_allocations, .. } = &*self.source;
        match answer {
            Ok(slab) => {
                driver_allocations.fetch_add(1, Relaxed);
                Ok(Some(slab))
            }
            Err(error) => {
                reserved.fetch_sub(size, Relaxed);
                if error.kind() == ErrorKind::OutOfMemory { Ok(None) } else { Err(error) }
            }
        }
    }

    /// Takes the timeline's oldest slot in flight, if `when` accepts how many it has and their size.
    fn take_oldest(
        &self,
        timeline: &Timeline,
        when: impl Fn(usize, usize) -> bool,
    ) -> Option<Slot<'_>> {
        let in_flight = &mut self.state.lock().in_flight;
        let (count, bytes) = in_flight.on(timeline.id);
        let (extent, last) = when(count, bytes).then(|| in_flight.take_oldest(timeline.id))??;
        Some(Slot::new(self, extent, Some(last)))
    }

    /// Frees the slots whose work has finished. With `ask`, the driver is asked which they are.
    fn reap(&self, ask: bool) {
        loop {
            // A stamp may be the last owner of a queue, so it must outlive the lock.
            let mut stamps = SmallVec::<[Stamp; 2]>::new();
            let mut state = self.state.lock();
            for (extent, stamp) in state.in_flight.take_done(Stamp::is_known_done) {
                state.slabs.put(extent);
                stamps.push(stamp);
            }
            let oldest = if ask { state.in_flight.oldest_stamps() } else { SmallVec::new() };
            drop(state);
            if oldest.iter().filter(|stamp| stamp.poll().unwrap_or(false)).count() == 0 {
                return;
            }
        }
    }

    /// Starts to free the slabs over the limit, once the shortage that led to them is over.
    #[cold]
    fn shrink(&self) {
        self.reap(true);
        let mut state = self.state.lock();
        if !(state.slabs.are_all_unused()
            && state.shrinker.as_ref().is_none_or(JoinHandle::is_finished))
        {
            return;
        }
        // The thread is started first, since without one the slabs must stay.
        let (source, (send, receive)) = (Arc::clone(&self.source), std::sync::mpsc::channel());
        let free = move || _ = source.free(receive.recv().unwrap_or_default());
        if let Ok(thread) = threads::spawn("cleanup", Box::new(free)) {
            let excess = self.reserved().saturating_sub(self.limit().max(MIN_SLOT));
            let _ = send.send(state.slabs.remove_unused(excess));
            state.shrinker = Some(thread);
        }
    }

    /// Gives back every slab of which no running transfer holds a part.
    pub(crate) fn trim(&self) -> Result<()> {
        let (stamps, shrinker) = {
            let mut state = self.state.lock();
            (state.in_flight.stamps(), state.shrinker.take())
        };
        let waited = stamps.iter().map(Stamp::wait).fold(Ok(()), Result::and);
        let _ = shrinker.map(JoinHandle::join);
        self.reap(false);
        let unused = self.state.lock().slabs.remove_unused(usize::MAX);
        waited.and(self.source.free(unused))
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        let (source, state) = (Arc::clone(&self.source), std::mem::take(self.state.get_mut()));
        if source.upstream.gate.is_forked() {
            return std::mem::forget((source, state));
        }
        threads::clean_up(Box::new(move || {
            let State { mut slabs, mut in_flight, shrinker } = state;
            // A slab whose work cannot be shown to have finished is leaked.
            for (extent, _) in in_flight.take_done(|stamp| stamp.wait().is_ok()) {
                slabs.put(extent);
            }
            let _ = (shrinker.map(JoinHandle::join), source.free(slabs.remove_unused(usize::MAX)));
        }));
    }
}

/// The part of the limit that one transfer may fill.
pub(crate) struct Share<'a> {
    slots: &'a Slots,
    pub(crate) bytes: usize,
    /// The bytes of slots that earlier transfers on its timeline still had on the device.
    pub(crate) in_flight: usize,
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.slots.promised.fetch_sub(self.bytes, Relaxed);
    }
}
