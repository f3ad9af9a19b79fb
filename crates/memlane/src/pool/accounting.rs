//! A pool's statistics and limits.
//!
//! Bytes are counted as reserved before the driver is asked for them, so the limit holds under any
//! number of threads.
//!
//! One shared count of live bytes would be written by every allocation and drop, and threads would spend
//! most of their time on its cache line. So the shared count is of *granted* bytes. Bytes that come back
//! to an arena stay granted to it as *credit*, which pays for its next blocks with no shared write. Live
//! bytes are the granted ones less all credit, so there can be no new peak until the granted bytes pass
//! the old one, and only then is the credit added up.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::arena::{Arena, ArenaState};
use super::transit::Transits;
use crate::backend::ALIGNMENT;
use crate::os::Process;
use crate::sync::Mutex;

/// The most credit that one arena holds.
const MAX_CREDIT: usize = 16 << 20;

/// Has a cache line to itself, since many allocations write it.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Apart(AtomicUsize);

#[derive(Debug)]
pub(crate) struct Accounting {
    process: Process,
    granted: Apart,
    /// The most credit that all the arenas could hold.
    max_credit: AtomicUsize,
    /// This lock is taken before an arena's, never after.
    pub(super) arenas: Mutex<Vec<Arc<Arena>>>,
    pub(super) transits: Transits,
    pub(crate) peak: AtomicUsize,
    pub(crate) reserved: AtomicUsize,
    pub(crate) limit: AtomicUsize,
    /// The most bytes to keep in unused slabs.
    pub(crate) cache_limit: AtomicUsize,
    pub(crate) driver_allocations: AtomicU64,
}

impl Accounting {
    pub(super) fn new(limit: usize, cache_limit: usize) -> Self {
        Self {
            process: Process::current(),
            granted: Apart::default(),
            max_credit: 0.into(),
            arenas: Mutex::default(),
            transits: Transits::default(),
            peak: 0.into(),
            reserved: 0.into(),
            limit: limit.into(),
            cache_limit: cache_limit.into(),
            driver_allocations: 0.into(),
        }
    }

    /// Lists an arena, and forgets those that can never be used again.
    pub(super) fn add_arena(&self, arena: &Arc<Arena>) {
        let mut arenas = self.arenas.lock();
        arenas.retain(|other| {
            let mut state = other.lock();
            let finished = other.is_abandoned() && state.is_empty();
            if finished {
                self.remove_live(std::mem::take(&mut state.credit));
            }
            !finished
        });
        arenas.push(Arc::clone(arena));
        self.max_credit.store(arenas.len() * MAX_CREDIT, Relaxed);
    }

    /// It locks every arena in turn. A forked child may take no lock, so it is told an upper bound.
    pub(crate) fn live(&self) -> usize {
        if !self.process.is_current() {
            return self.granted.0.load(Relaxed);
        }
        let arenas = self.arenas.lock();
        let credit: usize = arenas.iter().map(|arena| arena.lock_lightly().credit).sum();
        self.granted.0.load(Relaxed).saturating_sub(credit)
    }

    /// Counts bytes that no credit covers. The caller holds no arena's lock.
    #[inline]
    pub(super) fn add_live(&self, bytes: usize) {
        if self.granted.0.fetch_add(bytes, Relaxed) + bytes > self.peak.load(Relaxed) {
            self.update_peak();
        }
    }

    /// Calls in all credit, which leaves the live bytes.
    fn update_peak(&self) {
        let arenas = self.arenas.lock();
        let granted = self.granted.0.load(Relaxed);
        let credits = arenas.iter().map(|arena| std::mem::take(&mut arena.lock_lightly().credit));
        let credit = credits.sum();
        self.remove_live(credit);
        self.peak.fetch_max(granted.saturating_sub(credit), Relaxed);
    }

    #[inline]
    fn remove_live(&self, bytes: usize) {
        self.granted.0.fetch_sub(bytes, Relaxed);
    }

    /// Counts bytes that come back to `state`: as its credit, if there is room.
    #[inline]
    pub(super) fn refund(&self, state: &mut ArenaState, bytes: usize) {
        match state.credit + bytes {
            credit @ ..=MAX_CREDIT => state.credit = credit,
            _ => self.remove_live(bytes),
        }
    }

    /// Reserves `want` bytes, or as many as the limit allows if that is at least `need`.
    pub(super) fn reserve(&self, need: usize, want: usize) -> Option<usize> {
        let mut granted = 0;
        let update = |reserved: usize| {
            let room = self.limit.load(Relaxed).saturating_sub(reserved);
            granted = want.min((room / ALIGNMENT * ALIGNMENT).max(need));
            (need <= room).then(|| reserved + granted)
        };
        self.reserved.fetch_update(Relaxed, Relaxed, update).ok()?;
        Some(granted)
    }

    pub(super) fn unreserve(&self, bytes: usize) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    /// True whenever a limit is passed, and cheap unless one nearly is.
    #[inline]
    pub(super) fn may_be_over(&self) -> bool {
        let (reserved, cache_limit) = (self.reserved.load(Relaxed), self.cache_limit.load(Relaxed));
        let least_live =
            || self.granted.0.load(Relaxed).saturating_sub(self.max_credit.load(Relaxed));
        let over = |live: usize| reserved - cache_limit > live;
        reserved > self.limit.load(Relaxed)
            || (reserved > cache_limit && over(least_live()) && over(self.live()))
    }
}

/// Memory that is not pooled, but counts in a pool's statistics until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    accounting: Arc<Accounting>,
    reserved: usize,
    live: usize,
}

impl Reservation {
    /// Takes over `reserved` bytes that the accounting already counts.
    pub(super) fn new(accounting: &Arc<Accounting>, reserved: usize) -> Self {
        Self { accounting: Arc::clone(accounting), reserved, live: 0 }
    }

    pub(crate) fn empty(accounting: &Arc<Accounting>) -> Self {
        Self::new(accounting, 0)
    }

    pub(crate) fn reserved(&self) -> usize {
        self.reserved
    }

    /// Takes over the reserved bytes of another reservation on the same accounting.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.reserved += std::mem::take(&mut other.reserved);
    }

    /// Stops counting any reserved bytes beyond `bytes`.
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        let excess = self.reserved.saturating_sub(bytes);
        self.accounting.unreserve(excess);
        self.reserved -= excess;
    }

    /// Says how many of the bytes are in use.
    pub(crate) fn set_live(&mut self, bytes: usize) {
        self.accounting.remove_live(self.live);
        self.accounting.add_live(bytes);
        self.live = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.accounting.remove_live(self.live);
        self.accounting.unreserve(self.reserved);
    }
}
