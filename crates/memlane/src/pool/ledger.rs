//! A pool's figures and limits. Bytes are counted as reserved before the driver is asked for them,
//! so the limit holds under any number of threads.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::backend::ALIGNMENT;

/// Has a cache line to itself, since every allocation writes it.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Apart(AtomicUsize);

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    live: Apart,
    pub(crate) peak: AtomicUsize,
    pub(crate) reserved: AtomicUsize,
    pub(crate) limit: AtomicUsize,
    /// The most bytes to keep in unused slabs.
    pub(crate) cache_limit: AtomicUsize,
    pub(crate) driver_allocations: AtomicU64,
}

impl Ledger {
    pub(super) fn new(limit: usize, cache_limit: usize) -> Self {
        Self { limit: limit.into(), cache_limit: cache_limit.into(), ..Self::default() }
    }

    #[inline]
    pub(crate) fn live(&self) -> usize {
        self.live.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn add_live(&self, bytes: usize) {
        let live = self.live.0.fetch_add(bytes, Relaxed) + bytes;
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
    }

    #[inline]
    pub(super) fn remove_live(&self, bytes: usize) {
        self.live.0.fetch_sub(bytes, Relaxed);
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

    /// A cheap test that is true whenever a limit is passed.
    #[inline]
    pub(super) fn may_be_over(&self) -> bool {
        let (reserved, cache_limit) = (self.reserved.load(Relaxed), self.cache_limit.load(Relaxed));
        reserved > self.limit.load(Relaxed)
            || (reserved > cache_limit && reserved - cache_limit > self.live())
    }
}

/// Memory that is not pooled, but counts in a pool's figures until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    ledger: Arc<Ledger>,
    reserved: usize,
    live: usize,
}

impl Charge {
    /// Takes over `reserved` bytes that the ledger already counts.
    pub(super) fn new(ledger: &Arc<Ledger>, reserved: usize) -> Self {
        Self { ledger: Arc::clone(ledger), reserved, live: 0 }
    }

    /// Says how many of the bytes are in use.
    pub(crate) fn set_live(&mut self, bytes: usize) {
        self.ledger.remove_live(self.live);
        self.ledger.add_live(bytes);
        self.live = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.ledger.remove_live(self.live);
        self.ledger.unreserve(self.reserved);
    }
}
