//! Giving cached memory back to the driver.
//!
//! Unmapping does not wait for the device, so memory must not go before its work has finished. A drop
//! must not wait either. So what is over the allowance leaves its arena at once, and if it is still in
//! use it becomes *outgoing*: the [reclaimer](super::reclaimer) frees it later, unless its stream asks
//! for it again first.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::reclaimer::Phase;
use super::selection::Selection;
use super::sizing::Class;
use super::tlsf::{Cached, Extent, Memory};
use super::waitlist::{Waiting, Waitlist, poll_each};
use super::{Arena, Pool};
use crate::backend::Cache;
use crate::order::Pending;
use crate::sync::threads;

/// Memory on its way back to the driver.
#[derive(Default)]
pub(super) struct Outgoing {
    pub(super) busy: Waitlist<(Class, Extent)>,
    /// Idle slabs whose freeing waits for the device's other work.
    blocking: Vec<Extent>,
    blocking_bytes: usize,
}

impl Outgoing {
    pub(super) fn bytes(&self) -> usize {
        self.busy.bytes() + self.blocking_bytes
    }

    fn take_blocking(&mut self) -> Vec<Extent> {
        self.blocking_bytes = 0;
        std::mem::take(&mut self.blocking)
    }
}

impl Waiting for (Class, Extent) {
    fn bytes(&self) -> usize {
        self.1.bytes()
    }

    fn pending(&self) -> &Pending {
        &self.1.pending
    }
}

/// A block that has just come back.
#[derive(Clone, Copy)]
pub(super) struct Dropped<'a> {
    pub(super) arena: &'a Arena,
    pub(super) class: Class,
    pub(super) bytes: usize,
}

impl Pool {
    /// True whenever the allowance or the limit is passed, and seldom otherwise.
    #[inline]
    pub(super) fn may_be_over(&self) -> bool {
        let accounting = &self.accounting;
        accounting.spare_bound.load(Relaxed) > self.allowance.bytes()
            || accounting.reserved.load(Relaxed) > accounting.limit.load(Relaxed)
    }

    /// Gives back what is over the allowance or the limit, as far as its work has finished.
    #[inline]
    pub(crate) fn keep_within_bounds(&self) {
        if self.may_be_over() || self.has_outgoing.load(Relaxed) || self.reclaimer.is_running() {
            self.give_back_excess();
            self.reclaimer.wait_until(Phase::Blocking);
        }
    }

    #[cold]
    pub(super) fn give_back_excess(&self) {
        if self.may_be_over() {
            self.unpark_idle();
            self.shed(None);
        } else {
            self.free_outgoing();
        }
    }

    /// Takes what is over the allowance or the limit out of the arenas. It never waits.
    #[cold]
    pub(super) fn shed(&self, dropped: Option<Dropped<'_>>) {
        dropped.inspect(|dropped| dropped.arena.unpark_idle());
        let (arenas, allowance) = (self.arenas(), self.allowance.bytes());
        let (cached, parked) = self.recount(&arenas);
        let staying = self.accounting.reserved.load(Relaxed).saturating_sub(self.outgoing_bytes());
        let over_limit = staying.saturating_sub(self.accounting.limit.load(Relaxed));
        let excess = cached.saturating_sub(allowance).max(over_limit).min(cached);
        if excess > 0 {
            let _transit = self.accounting.transits.begin_move();
            let extents = choose_excess(&arenas, excess, allowance, dropped);
            self.allowance.note_returned(extents.iter().map(Waiting::bytes).sum());
            self.send_back(extents);
        }
        self.free_outgoing();
        if parked > 0 && (cached - excess + parked > allowance || over_limit > excess) {
            self.reclaimer.wake(self);
        }
    }

    /// Makes the bound on spare bytes exact, and returns the cached and the parked ones.
    fn recount(&self, arenas: &[Arc<Arena>]) -> (usize, usize) {
        arenas.iter().fold((0, 0), |(cached, parked), arena| {
            let mut state = arena.lock();
            state.recount(&self.accounting);
            (cached + state.cached_bytes(), parked + state.parked_bytes())
        })
    }

    /// Ends a period of the allowance, and gives back what was kept for a program that has stopped
    /// asking for it.
    pub(super) fn review_cache(&self) {
        self.unpark_idle();
        let (arenas, most) = (self.arenas(), self.accounting.spare_bound.load(Relaxed));
        self.recount(&arenas);
        let idle: Vec<_> = arenas.iter().map(|arena| arena.lock().end_period()).collect();
        if !self.allowance.review(most, idle.as_flattened().iter().sum()) {
            return;
        }
        let _transit = self.accounting.transits.begin_move();
        for (arena, idle) in arenas.iter().zip(idle) {
            for (class, bytes) in Class::ALL.into_iter().zip(idle) {
                let classes = &|other| other == class;
                let mut selection = Selection { classes, bytes, ..Selection::ALL };
                self.send_back(arena.remove_cached(&mut selection));
            }
        }
        self.free_outgoing();
    }

    pub(super) fn outgoing_bytes(&self) -> usize {
        if self.has_outgoing.load(Relaxed) { self.outgoing.lock().bytes() } else { 0 }
    }

    /// Frees at once what takes no waiting, and leaves the rest to the reclaimer.
    pub(super) fn send_back(&self, extents: Vec<(Class, Extent)>) {
        let mut left = false;
        for (class, mut extent) in extents {
            let idle = self.skips_waiting() || extent.pending.poll(0);
            if idle && !self.blocks_to_free(&extent.memory) {
                // Nobody asked for this, so there is nobody to tell: a failure leaks the memory.
                let _ = self.free(extent);
                continue;
            }
            let mut outgoing = self.outgoing.lock();
            if idle {
                outgoing.blocking_bytes += extent.bytes();
                outgoing.blocking.push(extent);
            } else {
                outgoing.busy.push((class, extent), 0);
            }
            self.has_outgoing.store(true, Relaxed);
            left = true;
        }
        if left {
            self.reclaimer.wake(self);
        }
    }

    fn blocks_to_free(&self, memory: &Memory) -> bool {
        matches!(memory, Memory::Slab(_)) && self.upstream.gate.capabilities.frees_wait
    }

    /// Moves on the outgoing memory whose work has finished.
    pub(super) fn free_outgoing(&self) {
        while self.has_outgoing.load(Relaxed) {
            let mut transit = self.accounting.transits.begin();
            let finished = self.outgoing.lock().busy.pop_finished();
            transit.moved = !finished.is_empty();
            self.send_back(finished);
            let outgoing = self.outgoing.lock();
            let (stamps, any_left) = (outgoing.busy.next_stamps(), outgoing.bytes() > 0);
            self.has_outgoing.store(any_left, Relaxed);
            drop((outgoing, transit));
            if !poll_each(stamps) {
                if any_left {
                    self.reclaimer.wake(self);
                }
                break;
            }
        }
    }

    /// Frees the outgoing slabs that only the reclaimer should wait for.
    pub(super) fn free_blocking(&self) {
        let mut transit = self.accounting.transits.begin();
        let slabs = self.outgoing.lock().take_blocking();
        transit.moved = !slabs.is_empty();
        let _ = self.free_all(slabs);
    }

    /// Frees all cached memory, waiting for the work on it.
    pub(crate) fn trim(&self) -> Result<()> {
        self.trim_with(threads::may_wait())
    }

    fn trim_with(&self, wait: bool) -> Result<()> {
        let mut transit = self.accounting.transits.begin();
        let slabs_go = wait || !self.upstream.gate.capabilities.frees_wait;
        let wanted = &|cached: &Cached<'_>| slabs_go || !cached.is_slab;
        let mut selection =
            Selection { wanted, idle_except: (!wait).then_some(0), ..Selection::ALL };
        let mut removed = Vec::new();
        for arena in self.arenas() {
            self.forget_dropped(&arena);
            if wait {
                // One hold of the lock, or another thread's search could park the blocks again.
                let mut state = arena.lock();
                state.unpark_all();
                state.remove_cached(&mut selection, &mut removed, &mut Vec::new());
            } else {
                arena.unpark_idle();
                removed.extend(arena.remove_cached(&mut selection));
            }
        }
        let mut extents: Vec<_> = removed.into_iter().map(|(_, extent)| extent).collect();
        if wait {
            // The reclaimer may hold some just now, and make that outgoing next.
            self.reclaimer.wait_until(Phase::Blocking);
            let mut outgoing = self.outgoing.lock();
            extents.extend(outgoing.busy.pop_all().into_iter().map(|it| it.1));
            extents.extend(outgoing.take_blocking());
        }
        transit.moved = !extents.is_empty();
        let outcome = self.free_all(extents);
        drop(transit);
        self.free_outgoing();
        self.reclaimer.wait_until(if wait { Phase::Resting } else { Phase::Blocking });
        outcome
    }

    /// Frees what it can, and returns the first error.
    pub(super) fn free_all(&self, extents: impl IntoIterator<Item = Extent>) -> Result<()> {
        let outcomes: Vec<_> = extents.into_iter().map(|extent| self.free(extent)).collect();
        outcomes.into_iter().collect()
    }

    /// Waits for the work on an extent, and frees it. After a failure it is leaked, and stays counted.
    pub(super) fn free(&self, extent: Extent) -> Result<()> {
        if !self.skips_waiting() {
            extent.pending.wait()?;
        }
        let bytes = extent.bytes();
        // SAFETY: an extent is in no arena, so no block of it is out, and its work has finished.
        unsafe {
            match (extent.memory, &self.address_space) {
                (Memory::Slab(slab), _) => self.upstream.free(slab)?,
                (Memory::Pages(run), Some(space)) => space.unmap(run.addresses)?,
                (Memory::Pages(_), None) => unreachable!("pages come from an address space"),
            }
        }
        self.accounting.unreserve(bytes);
        Ok(())
    }

    fn skips_waiting(&self) -> bool {
        #[cfg(feature = "unstable-testing")]
        if self.upstream.gate.hooks.is_disabled(crate::testing::Safeguard::WaitBeforeUnmap) {
            return true;
        }
        false
    }
}

/// Takes `excess` cached bytes out of the arenas.
///
/// A block that is more than the whole allowance goes, all of it. Any other block is likely to be asked
/// for again, so memory of other streams and sizes goes before it.
fn choose_excess(
    arenas: &[Arc<Arena>],
    excess: usize,
    allowance: usize,
    dropped: Option<Dropped<'_>>,
) -> Vec<(Class, Extent)> {
    let oversized = dropped.filter(|dropped| dropped.bytes > allowance);
    let (mut bytes, mut extents) =
        (oversized.map_or(excess, |it| excess.max(it.bytes)), Vec::new());
    for first in [true, false] {
        for arena in arenas {
            let own = dropped.filter(|it| std::ptr::eq(it.arena, &**arena)).map(|it| it.class);
            let classes = &|class| !first || (own == Some(class)) == oversized.is_some();
            let mut selection = Selection { classes, bytes, ..Selection::ALL };
            extents.extend(arena.remove_cached(&mut selection));
            bytes = selection.bytes;
        }
        bytes = excess.saturating_sub(extents.iter().map(Waiting::bytes).sum());
    }
    extents
}

impl Cache for Pool {
    fn give_way(&self, wait: bool) -> bool {
        let before = self.accounting.transits.moves(usize::MAX);
        // The caller has an error of its own to report.
        let _ = self.trim_with(wait && threads::may_wait());
        self.accounting.transits.moves(usize::MAX) != before
    }
}
