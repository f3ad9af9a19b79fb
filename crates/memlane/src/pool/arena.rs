//! An arena: the slabs that one stream allocates from.
//!
//! A dropped block may still be in use. If that work is on the arena's own stream, the block can be
//! handed out again at once, since the next owner's work queues behind it. If it is on another stream,
//! the block is *parked* instead, because its next owner would have to wait for that stream. A parked
//! block returns to the free lists once the work ends, or when memory runs short.
//!
//! The block that came back last is kept whole, since the next request is often for the same size. Any
//! other call first returns it to the free lists, so only the time taken shows that it was kept.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::tlsf::{Fit, NodeId, Tlsf};
use super::upstream::Slab;
use super::{Block, Lease};
use crate::order::Pending;
use crate::sync::{SpinGuard, SpinLock};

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
    state: SpinLock<ArenaState>,
    abandoned: AtomicBool,
}

impl Arena {
    pub(super) fn new(home: u64) -> Self {
        Self {
            state: SpinLock::new(ArenaState { home, ..ArenaState::default() }),
            abandoned: AtomicBool::new(false),
        }
    }

    pub(super) fn lock(&self) -> SpinGuard<'_, ArenaState> {
        let mut state = self.state.lock();
        state.list_latest();
        state
    }

    /// Locks it only to take or put a block, or for its credit.
    #[inline]
    pub(super) fn lock_lightly(&self) -> SpinGuard<'_, ArenaState> {
        self.state.lock()
    }

    /// Says that its stream has gone, so that others may have all its slabs.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }
}

/// A block that has come back, and is still handed out as far as its tlsf knows.
#[derive(Clone, Copy, Debug)]
struct Latest {
    class: Class,
    node: NodeId,
    /// The size of its slab, if that is otherwise unused.
    emptied: usize,
}

#[derive(Debug, Default)]
pub(super) struct ArenaState {
    /// The timeline whose work a new owner inherits at no cost.
    pub(super) home: u64,
    /// Bytes that came back here, and that the accounting still counts as granted.
    pub(super) credit: usize,
    latest: Option<Latest>,
    allocators: [Tlsf; 2],
    parked: Vec<(Class, NodeId, Pending)>,
    pub(super) parked_bytes: usize,
}

impl ArenaState {
    pub(super) fn is_empty(&self) -> bool {
        self.allocators.iter().all(Tlsf::is_empty)
    }

    pub(super) fn unused_bytes(&self) -> usize {
        self.allocators.iter().map(Tlsf::unused_bytes).sum()
    }

    pub(super) fn nearly_fits(&self, size: usize) -> bool {
        self.allocators[Class::of(size) as usize].nearly_fits(size)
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
                && self.allocators[class as usize].size(latest.node) == size
                && fit.allows_slab(latest.emptied)
        };
        if let Some(Latest { node, .. }) = self.latest.take_if(suits) {
            self.allocators[class as usize].pending(node).prune();
            return Some(node);
        }
        self.list_latest();
        self.allocators[class as usize].take(size, fit)
    }

    #[inline]
    fn list_latest(&mut self) {
        if let Some(Latest { class, node, .. }) = self.latest.take() {
            self.allocators[class as usize].put(node);
        }
    }

    /// Adds a slab and hands out its first `size` bytes.
    pub(super) fn add_slab(&mut self, slab: Slab, pending: Pending, size: usize) -> Block {
        let class = Class::of(size);
        let node = self.allocators[class as usize].add_slab(slab, pending, size);
        self.block(class, node)
    }

    #[inline(always)]
    pub(super) fn block(&mut self, class: Class, node: NodeId) -> Block {
        let tlsf = &mut self.allocators[class as usize];
        Block {
            lease: Lease { node, class, lender: None },
            place: tlsf.place(node),
            pending: std::mem::take(tlsf.pending(node)),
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
                node = self.allocators[class as usize].split(node, size);
            }
        }
        blocks
    }

    /// Takes a block back. Returns `false` if its slab is sure to be still in use.
    #[inline]
    pub(super) fn put(&mut self, class: Class, node: NodeId, pending: &mut Pending) -> bool {
        self.list_latest();
        let tlsf = &mut self.allocators[class as usize];
        if pending.is_only_on(self.home) {
            let emptied = tlsf.slab_held_only_by(node);
            self.latest = Some(Latest { class, node, emptied });
            tlsf.pending(node).absorb(pending);
            return emptied > 0;
        }
        self.parked_bytes += tlsf.size(node);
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
                let tlsf = &mut self.allocators[*class as usize];
                self.parked_bytes -= tlsf.size(*node);
                tlsf.pending(*node).absorb(pending);
                tlsf.put(*node);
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
            self.allocators[class as usize]
                .remove_unused(&mut |size, pending| pick(class, size, pending), &mut removed);
        }
        removed
    }
}
