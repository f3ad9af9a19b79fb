//! An arena: the memory that one stream allocates from.
//!
//! A dropped block may still be in use. If that work is on the arena's own stream, the block can be
//! handed out again at once, since the next owner's work queues behind it. If it is on another stream,
//! the block is *parked* instead, because its next owner would have to wait for that stream. A parked
//! block returns to the free lists once the work ends, or when memory runs short.
//!
//! The state is behind a spin lock. The driver is asked about work, and stamps are dropped, only
//! outside it.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::sizing::{Class, Request};
use super::sleep::Sleep;
use super::tlsf::{NodeId, Tlsf};
use super::waitlist::{Waiting, Waitlist, poll_each};
use super::{Accounting, Block, Lease};
use crate::order::Pending;
use crate::sync::{SpinGuard, SpinLock};

/// How many [periods](super::allowance::PERIOD) cached memory must lie unused to count as idle.
pub(super) const IDLE_PERIODS: usize = 4;

/// It has cache lines to itself, so that threads on other streams do not slow it.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Arena {
    state: SpinLock<ArenaState>,
    abandoned: AtomicBool,
    /// Whether it can [sleep](super::sleep).
    pub(super) exclusive: bool,
}

impl Arena {
    pub(super) fn new(home: u64, granule: usize, exclusive: bool) -> Self {
        let state = ArenaState {
            home,
            heaps: Class::ALL.map(|_| Heap { tlsf: Tlsf::new(granule), lows: [0; IDLE_PERIODS] }),
            parked: Waitlist::default(),
            published: 0,
            sleep: None,
        };
        Self { state: SpinLock::new(state), abandoned: AtomicBool::new(false), exclusive }
    }

    #[inline]
    pub(super) fn lock(&self) -> SpinGuard<'_, ArenaState> {
        #[cfg(feature = "unstable-testing")]
        crate::testing::before_arena_lock();
        self.state.lock()
    }

    /// Says that its stream has gone, so that others may have its cache, or take it over whole.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    /// Makes it the arena of the timeline `home`, if it was abandoned.
    pub(super) fn take_over(&self, home: u64) -> bool {
        let taken = !self.exclusive && self.abandoned.swap(false, Relaxed);
        if taken {
            self.lock().home = home;
        }
        taken
    }

    /// Lists the parked blocks whose work on other streams has ended.
    pub(super) fn unpark_idle(&self) {
        loop {
            // One hold of the lock, since a request would miss a block that was in neither list.
            let mut state = self.lock();
            let finished = state.parked.pop_finished();
            for parked in &finished {
                state.put(parked.class, parked.node, &mut parked.pending.unfinished());
            }
            let stamps = state.parked.next_stamps();
            drop(state);
            drop(finished);
            if !poll_each(stamps) {
                break;
            }
        }
    }
}

#[derive(Debug)]
struct Parked {
    class: Class,
    node: NodeId,
    bytes: usize,
    pending: Pending,
}

impl Waiting for Parked {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn pending(&self) -> &Pending {
        &self.pending
    }
}

/// The memory for one class of block.
#[derive(Debug)]
struct Heap {
    tlsf: Tlsf,
    /// The least that was cached in this period, and in each of those before it.
    lows: [usize; IDLE_PERIODS],
}

impl Heap {
    #[inline]
    fn note_low(&mut self) {
        self.lows[0] = self.lows[0].min(self.tlsf.cached_bytes());
    }
}

#[derive(Debug)]
pub(super) struct ArenaState {
    /// The timeline whose work a new owner inherits at no cost.
    pub(super) home: u64,
    heaps: [Heap; Class::ALL.len()],
    parked: Waitlist<Parked>,
    /// Its share of the accounting's bound on spare bytes.
    published: usize,
    pub(super) sleep: Option<Sleep>,
}

impl ArenaState {
    #[inline]
    pub(super) fn tlsf(&mut self, class: Class) -> &mut Tlsf {
        &mut self.heaps[class as usize].tlsf
    }

    /// Notes that some of a class's cache has just been taken.
    pub(super) fn note_low(&mut self, class: Class) {
        self.heaps[class as usize].note_low();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.heaps.iter().all(|heap| heap.tlsf.is_empty())
    }

    #[inline]
    pub(super) fn cached_bytes(&self) -> usize {
        let cached = self.heaps.iter().map(|heap| heap.tlsf.cached_bytes()).sum();
        if self.sleep.is_some() { 0 } else { cached }
    }

    pub(super) fn parked_bytes(&self) -> usize {
        self.parked.bytes()
    }

    /// Raises the accounting's bound to cover what is cached and parked here. A steady loop soon
    /// stops raising it, and then writes nothing that other streams share.
    #[inline]
    pub(super) fn publish(&mut self, accounting: &Accounting) {
        let spare = self.cached_bytes() + self.parked.bytes();
        if spare > self.published {
            accounting.spare_bound.fetch_add(spare - self.published, Relaxed);
            self.published = spare;
        }
    }

    /// Makes this arena's share of the bound exact.
    pub(super) fn recount(&mut self, accounting: &Accounting) {
        self.publish(accounting);
        let spare = self.cached_bytes() + self.parked.bytes();
        accounting.spare_bound.fetch_sub(self.published - spare, Relaxed);
        self.published = spare;
    }

    /// Ends a period. Returns, for each class, the cached bytes that the last periods never needed.
    pub(super) fn end_period(&mut self) -> [usize; Class::ALL.len()] {
        self.heaps.each_mut().map(|heap| {
            let idle = heap.lows.into_iter().min().unwrap_or(0);
            heap.lows.rotate_right(1);
            heap.lows[0] = heap.tlsf.cached_bytes();
            idle
        })
    }

    /// Cuts a block from the free lists.
    pub(super) fn take(&mut self, request: Request) -> Option<Block> {
        self.take_node(request).map(|node| self.block(request.class, node))
    }

    /// The last resort: cuts a block from free or parked memory. It is one step, since between two
    /// another thread's request could park all that had just been listed.
    pub(super) fn take_any(&mut self, request: Request) -> Option<Block> {
        self.unpark_all();
        self.take(request)
    }

    /// Cuts a block from what large ones leave of a page that is no larger than its own would be.
    pub(super) fn take_gap(&mut self, Request { size, fit, .. }: Request) -> Option<Block> {
        let (home, tlsf) = (self.home, self.tlsf(Class::Large));
        let free = tlsf.find(size, fit)?;
        let start = tlsf.range(free).start;
        let suits = tlsf.is_gap(free) && tlsf.pending(free).is_only_on(home);
        suits.then(|| self.take_range(Class::Large, free, start..start + size))
    }

    /// The first half of [`Self::take`]. [`Self::block`] must follow.
    #[inline(always)]
    pub(super) fn take_node(&mut self, request: Request) -> Option<NodeId> {
        let Request { class, size, fit, may_wait, .. } = request;
        loop {
            let (home, tlsf) = (self.home, self.tlsf(class));
            let free = tlsf.find(size, fit)?;
            let range = tlsf.range(free);
            if may_wait || tlsf.pending(free).is_only_on(home) {
                return Some(tlsf.take_range(free, range.start..range.start + size));
            }
            self.park_free(class, free);
        }
    }

    /// The free ends of runs that new pages for a request may add to. New pages join the free blocks
    /// beside them, work and all, so those that another stream still uses are parked first.
    pub(super) fn edges(&mut self, Request { class, may_wait, .. }: Request) -> Vec<Range<usize>> {
        for free in self.tlsf(class).free_edge_nodes() {
            let home = self.home;
            if !may_wait && !self.tlsf(class).pending(free).is_only_on(home) {
                self.park_free(class, free);
            }
        }
        self.tlsf(class).edges()
    }

    /// Parks a free block that has another stream's work, as it may after a shortage of memory or a
    /// change of owner.
    #[cold]
    fn park_free(&mut self, class: Class, free: NodeId) {
        let range = self.tlsf(class).range(free);
        let Block { lease, pending, .. } = self.take_range(class, free, range.clone());
        self.parked
            .push(Parked { class, node: lease.node, bytes: range.len(), pending }, self.home);
    }

    /// Hands out a part of a free block.
    pub(super) fn take_range(&mut self, class: Class, free: NodeId, range: Range<usize>) -> Block {
        let node = self.tlsf(class).take_range(free, range);
        self.block(class, node)
    }

    /// The block of a node that has just been taken.
    #[inline(always)]
    pub(super) fn block(&mut self, class: Class, node: NodeId) -> Block {
        let heap = &mut self.heaps[class as usize];
        heap.note_low();
        Block {
            lease: Lease { node, class, lender: None },
            place: heap.tlsf.place(node),
            pending: std::mem::take(heap.tlsf.pending(node)),
            zeroed: false,
        }
    }

    /// Cuts a block into blocks of `sizes`, which add up to it.
    pub(super) fn divide(&mut self, whole: &Block, sizes: &[usize]) -> Vec<Block> {
        let (mut node, class, mut place) = (whole.lease.node, whole.lease.class, whole.place);
        let mut blocks = Vec::with_capacity(sizes.len());
        for &size in sizes {
            let lease = Lease { node, class, lender: whole.lease.lender.clone() };
            blocks.push(Block { lease, place, pending: whole.pending.unfinished(), zeroed: false });
            if blocks.len() < sizes.len() {
                (node, place) = (self.tlsf(class).split(node, size), place.at(size));
            }
        }
        blocks
    }

    /// Takes a block back, with its work. Returns whether there may be more to give back than before.
    #[inline]
    pub(super) fn put(&mut self, class: Class, node: NodeId, pending: &mut Pending) -> bool {
        let (home, tlsf) = (self.home, self.tlsf(class));
        if pending.is_only_on(home) {
            let before = tlsf.cached_bytes();
            tlsf.pending(node).absorb(pending);
            tlsf.put(node);
            return tlsf.cached_bytes() > before;
        }
        let bytes = tlsf.range(node).len();
        self.parked.push(Parked { class, node, bytes, pending: std::mem::take(pending) }, home);
        true
    }

    /// Lists every parked block, with its work.
    pub(super) fn unpark_all(&mut self) {
        for Parked { class, node, mut pending, .. } in self.parked.pop_all() {
            let tlsf = self.tlsf(class);
            tlsf.pending(node).absorb(&mut pending);
            tlsf.put(node);
        }
    }
}
