//! The slabs of one stream.
//!
//! A block that another stream is still using is parked, not listed, so that the next owner does
//! not have to wait for that stream. It is listed once the work ends, or when memory runs short.
//!
//! The block that came back last is kept as it is, since the next request is often for the same size.
//! Anything else lists it first, so nothing but the time taken shows that it was kept.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::heap::{Fit, Heap, NodeId};
use super::supplier::Slab;
use super::{Block, Lease};
use crate::brief_lock::{BriefGuard, BriefLock};
use crate::order::Pending;

/// Small blocks have slabs of their own, so that they do not break up the large ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Small,
    Large,
}

impl Class {
    pub(super) const ALL: [Self; 2] = [Self::Small, Self::Large];

    #[inline]
    pub(super) fn of(size: usize) -> Self {
        if size < 512 << 10 { Self::Small } else { Self::Large }
    }
}

/// It has cache lines to itself, so that threads on other streams do not slow it.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Arena {
    stock: BriefLock<Stock>,
    abandoned: AtomicBool,
}

impl Arena {
    pub(super) fn new(home: u64) -> Self {
        Self {
            stock: BriefLock::new(Stock { home, ..Stock::default() }),
            abandoned: AtomicBool::new(false),
        }
    }

    pub(super) fn lock(&self) -> BriefGuard<'_, Stock> {
        let mut stock = self.stock.lock();
        stock.list_latest();
        stock
    }

    /// Locks it only to take or put a block, or for its credit.
    #[inline]
    pub(super) fn lock_lightly(&self) -> BriefGuard<'_, Stock> {
        self.stock.lock()
    }

    /// Says that its stream has gone, so that others may have all its slabs.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }
}

/// A block that has come back, and is still handed out as far as its heap knows.
#[derive(Clone, Copy, Debug)]
struct Latest {
    class: Class,
    node: NodeId,
    /// The size of its slab, if that is otherwise unused.
    emptied: usize,
}

#[derive(Debug, Default)]
pub(super) struct Stock {
    /// The timeline whose work a new owner inherits at no cost.
    pub(super) home: u64,
    /// Bytes that came back here, and that the ledger still counts as granted.
    pub(super) credit: usize,
    latest: Option<Latest>,
    heaps: [Heap; 2],
    parked: Vec<(Class, NodeId, Pending)>,
    pub(super) parked_bytes: usize,
}

impl Stock {
    pub(super) fn is_empty(&self) -> bool {
        self.heaps.iter().all(Heap::is_empty)
    }

    pub(super) fn unused_bytes(&self) -> usize {
        self.heaps.iter().map(Heap::unused_bytes).sum()
    }

    pub(super) fn nearly_fits(&self, size: usize) -> bool {
        self.heaps[Class::of(size) as usize].nearly_fits(size)
    }

    pub(super) fn take(&mut self, class: Class, size: usize, fit: Fit) -> Option<Block> {
        let node = self.take_node(class, size, fit)?;
        Some(self.block(class, node))
    }

    /// The first half of [`Self::take`]. [`Self::block`] must follow.
    #[inline]
    pub(super) fn take_node(&mut self, class: Class, size: usize, fit: Fit) -> Option<NodeId> {
        let suits = |latest: &mut Latest| {
            latest.class == class
                && self.heaps[class as usize].size(latest.node) == size
                && fit.allows_slab(latest.emptied)
        };
        if let Some(Latest { node, .. }) = self.latest.take_if(suits) {
            self.heaps[class as usize].pending(node).prune();
            return Some(node);
        }
        self.list_latest();
        self.heaps[class as usize].take(size, fit)
    }

    #[inline]
    fn list_latest(&mut self) {
        if let Some(Latest { class, node, .. }) = self.latest.take() {
            self.heaps[class as usize].put(node);
        }
    }

    /// Adds a slab and hands out its first `size` bytes.
    pub(super) fn add_slab(&mut self, slab: Slab, pending: Pending, size: usize) -> Block {
        let class = Class::of(size);
        let node = self.heaps[class as usize].add_slab(slab, pending, size);
        self.block(class, node)
    }

    #[inline(always)]
    pub(super) fn block(&mut self, class: Class, node: NodeId) -> Block {
        let heap = &mut self.heaps[class as usize];
        Block {
            lease: Lease { node, class, lender: None },
            place: heap.place(node),
            pending: std::mem::take(heap.pending(node)),
            zeroed: false,
        }
    }

    /// Cuts a block into blocks of `sizes`, which add up to it.
    pub(super) fn divide(&mut self, whole: Block, sizes: &[usize]) -> Vec<Block> {
        let Lease { mut node, class, lender } = whole.lease;
        let mut blocks = Vec::with_capacity(sizes.len());
        for &size in sizes {
            let mut block = Block { pending: whole.pending.clone(), ..self.block(class, node) };
            block.lease.lender.clone_from(&lender);
            blocks.push(block);
            if blocks.len() < sizes.len() {
                node = self.heaps[class as usize].split(node, size);
            }
        }
        blocks
    }

    /// Takes a block back. Returns `false` if its slab is sure to be still in use.
    #[inline]
    pub(super) fn put(&mut self, class: Class, node: NodeId, pending: &mut Pending) -> bool {
        self.list_latest();
        let heap = &mut self.heaps[class as usize];
        if pending.is_only_on(self.home) {
            let emptied = heap.slab_held_only_by(node);
            self.latest = Some(Latest { class, node, emptied });
            heap.pending(node).absorb(pending);
            return emptied > 0;
        }
        self.parked_bytes += heap.size(node);
        self.parked.push((class, node, std::mem::take(pending)));
        true
    }

    /// Lists the parked blocks whose work on other streams has ended.
    pub(super) fn unpark_idle(&mut self) {
        let home = self.home;
        self.unpark(&mut |pending| pending.poll(home));
    }

    pub(super) fn unpark_all(&mut self) {
        self.unpark(&mut |_| true);
    }

    fn unpark(&mut self, ready: &mut dyn FnMut(&mut Pending) -> bool) {
        self.parked.retain_mut(|(class, node, pending)| {
            let ready = ready(pending);
            if ready {
                let heap = &mut self.heaps[*class as usize];
                self.parked_bytes -= heap.size(*node);
                heap.pending(*node).absorb(pending);
                heap.put(*node);
            }
            !ready
        });
    }

    /// Removes each unused slab that `pick` accepts, given its class, size and unfinished work.
    pub(super) fn remove_unused(
        &mut self,
        pick: &mut dyn FnMut(Class, usize, &mut Pending) -> bool,
    ) -> Vec<(Slab, Pending)> {
        let mut removed = Vec::new();
        for class in Class::ALL {
            self.heaps[class as usize]
                .remove_unused(&mut |size, pending| pick(class, size, pending), &mut removed);
        }
        removed
    }
}
