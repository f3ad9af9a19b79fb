//! A pool's statistics and its limit.
//!
//! Bytes are counted as reserved before the driver is asked for them, so the limit holds under any
//! number of threads.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::transit::Transits;
use crate::backend::ALIGNMENT;
use crate::tracking::{Holding, Tally};

/// Has a cache line to itself, since every allocation writes it.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Apart(AtomicUsize);

#[derive(Debug, Default)]
pub(crate) struct Accounting {
    live: Apart,
    pub(super) transits: Transits,
    /// No less than the bytes that are cached or parked in all arenas.
    pub(super) spare_bound: AtomicUsize,
    pub(crate) peak: AtomicUsize,
    pub(crate) reserved: AtomicUsize,
    pub(crate) limit: AtomicUsize,
    pub(crate) driver_allocations: AtomicU64,
    pub(crate) tally: Tally,
}

impl Accounting {
    pub(super) fn new() -> Self {
        Self { limit: usize::MAX.into(), ..Self::default() }
    }

    pub(crate) fn live(&self) -> usize {
        self.live.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn add_live(&self, bytes: usize) {
        let live = self.live.0.fetch_add(bytes, Relaxed) + bytes;
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn remove_live(&self, bytes: usize) {
        self.live.0.fetch_sub(bytes, Relaxed);
    }

    /// The bytes that the limit leaves.
    pub(super) fn room(&self) -> usize {
        self.limit.load(Relaxed).saturating_sub(self.reserved.load(Relaxed))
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
}

/// Memory that is not pooled, but counts in a pool's statistics until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    accounting: Arc<Accounting>,
    reserved: usize,
    live: usize,
    holding: Option<Box<Holding>>,
}

impl Reservation {
    /// Takes over `reserved` bytes that the accounting already counts.
    pub(super) fn new(accounting: &Arc<Accounting>, reserved: usize) -> Self {
        Self {
            accounting: Arc::clone(accounting),
            reserved,
            live: 0,
            holding: accounting.tally.hold(0),
        }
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

    /// Leaves `bytes` of it counted, for memory that an arena now has.
    pub(super) fn spend(&mut self, bytes: usize) {
        self.reserved -= bytes;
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
        if let Some(holding) = &mut self.holding {
            holding.resize(bytes);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.accounting.remove_live(self.live);
        self.accounting.unreserve(self.reserved);
    }
}
