//! Caches of device and pinned memory.
//!
//! A [`Pool`] takes slabs from the driver and cuts blocks from them. Each stream has its own
//! [`Arena`] of slabs, so the fast path takes only that stream's lock. A block comes back with its
//! unfinished work, which its next owner inherits, and a slab is freed only once that has finished.
//! No lock is held across a wait, or across a call that allocates or frees.

mod accounting;
pub(crate) mod address_map;
mod arena;
mod refill;
mod sizing;
mod slots;
mod tlsf;
mod transit;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use crate::backend::Place;
use crate::order::Pending;
pub(crate) use accounting::{Accounting, Reservation};
pub(crate) use arena::Arena;
use arena::Class;
use sizing::Sizing;
pub(crate) use slots::{Share, Slot, Slots};
use tlsf::{Fit, NodeId};
pub(crate) use upstream::{Purpose, Upstream};

/// A block that has been handed out.
#[derive(Debug)]
pub(crate) struct Lease {
    node: NodeId,
    class: Class,
    /// The arena that it came from, if not the one that was asked.
    lender: Option<Arc<Arena>>,
}

/// A lease, and what its new owner must know.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) lease: Lease,
    pub(crate) place: Place,
    /// Work that earlier owners left running.
    pub(crate) pending: Pending,
    /// Whether it is known to hold only zeros.
    pub(crate) zeroed: bool,
}

pub(crate) struct Pool {
    upstream: Upstream,
    sizing: Sizing,
    pub(crate) accounting: Arc<Accounting>,
}

impl Pool {
    pub(crate) fn new(upstream: Upstream, limit: usize, cache_limit: usize) -> Self {
        Self {
            sizing: Sizing::new(&upstream),
            upstream,
            accounting: Arc::new(Accounting::new(limit, cache_limit)),
        }
    }

    /// Makes an arena whose blocks are used on the timeline `home`, or on the host for 0.
    pub(crate) fn create_arena(&self, home: u64) -> Arc<Arena> {
        let arena = Arc::new(Arena::new(home));
        self.accounting.add_arena(&arena);
        arena
    }

    fn arenas(&self) -> Vec<Arc<Arena>> {
        self.accounting.arenas.lock().clone()
    }

    /// Hands out a block for `bytes`, which is not 0.
    pub(crate) fn allocate(&self, arena: &Arena, bytes: usize) -> Result<Block> {
        match self.allocate_at_hand(arena, bytes) {
            Some(block) => Ok(block),
            None => {
                let block = self.refill(arena, self.sizing.round(bytes), bytes)?;
                self.accounting.add_live(bytes);
                Ok(block)
            }
        }
    }

    /// The fast path of [`Self::allocate`]. Once inlined, it leaves the block in registers.
    #[inline(always)]
    pub(crate) fn allocate_at_hand(&self, arena: &Arena, bytes: usize) -> Option<Block> {
        let size = self.sizing.round(bytes);
        let (class, mut state) = (Class::of(size), arena.lock_lightly());
        let node = state.take_node(class, size, self.snug_fit(size))?;
        let block = state.block(class, node);
        if let Some(rest) = state.credit.checked_sub(bytes) {
            state.credit = rest;
        } else {
            drop(state);
            self.accounting.add_live(bytes);
        }
        Some(block)
    }

    /// Hands out a block for each size, none 0, with one driver call at most. Returns `None` where
    /// they must be asked for singly.
    pub(crate) fn allocate_together(&self, arena: &Arena, sizes: &[usize]) -> Option<Vec<Block>> {
        if !self.sizing.splits {
            return None;
        }
        let rounded: Vec<usize> = sizes.iter().map(|&bytes| self.sizing.round(bytes)).collect();
        let total = rounded.iter().try_fold(0_usize, |sum, &size| sum.checked_add(size))?;
        let found = arena.lock().take(Class::of(total), total, self.snug_fit(total));
        let whole = found.or_else(|| self.refill(arena, total, total).ok())?;
        let lender = whole.lease.lender.clone();
        let blocks = lender.as_deref().unwrap_or(arena).lock().divide(whole, &rounded);
        self.accounting.add_live(sizes.iter().sum());
        Some(blocks)
    }

    /// Takes back a block that was handed out for `bytes`, with the work still running on it.
    #[inline]
    pub(crate) fn release(
        &self,
        arena: &Arena,
        lease: &Lease,
        bytes: usize,
        pending: &mut Pending,
    ) {
        #[cfg(feature = "unstable-testing")]
        if self.upstream.gate.hooks.is_disabled(crate::testing::Safeguard::InheritUses) {
            *pending = Pending::default();
        }
        let mut state = lease.lender.as_deref().unwrap_or(arena).lock_lightly();
        self.accounting.refund(&mut state, bytes);
        let may_empty_a_slab = state.put(lease.class, lease.node, pending);
        drop(state);
        if may_empty_a_slab {
            self.keep_within_bounds();
        }
    }

    /// Frees idle slabs if the cache or the reserve has passed its limit.
    #[inline]
    pub(crate) fn keep_within_bounds(&self) {
        if self.accounting.may_be_over() {
            self.shed();
        }
    }

    #[inline]
    fn snug_fit(&self, size: usize) -> Fit {
        self.sizing.snug_fit(size, self.accounting.reserved.load(Relaxed))
    }

    /// Lists the parked blocks whose work on other streams has ended.
    pub(crate) fn unpark_idle(&self) {
        self.arenas().iter().for_each(|arena| arena.lock().unpark_idle());
    }

    /// The bytes in slabs that hold no live block.
    pub(crate) fn unused_bytes(&self) -> usize {
        self.arenas().iter().map(|arena| arena.lock().unused_bytes()).sum()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.upstream.gate.is_forked() {
            return std::mem::forget(Arc::clone(&self.accounting));
        }
        let arenas = std::mem::take(&mut *self.accounting.arenas.lock());
        let (upstream, accounting) = (self.upstream.clone(), Arc::clone(&self.accounting));
        crate::sync::threads::clean_up(Box::new(move || {
            // A slab whose work cannot be shown to have finished is leaked.
            let _ = refill::free_all_unused(&arenas, &upstream, &accounting);
        }));
    }
}
