//! Caches of device and pinned memory.
//!
//! A [`Pool`] cuts blocks from memory that it takes from the driver. Where the device has virtual
//! memory, that is *pages*, mapped side by side behind reserved addresses. Any page that no live block
//! touches is cache: it can move to another stream, or be unmapped so that its memory serves at other
//! addresses. So free memory is never lost between live blocks. Elsewhere it is *slabs*, single
//! allocations of the driver's, which are cache only while all of one is unused.
//!
//! Each stream has its own [`Arena`], so the fast path takes only that stream's lock. A block comes back
//! with its unfinished work, which its next owner inherits, and memory goes back to the driver only once
//! that has finished. No lock is held across a driver call.
//!
//! A request that its arena cannot serve goes to [`refill`], and if the pool cannot grow, to
//! [`pressure`]. [`reclaim`] gives back what the [`allowance`] does not let the pool keep.

mod accounting;
pub(crate) mod address_map;
mod addresses;
mod allowance;
mod arena;
mod batch;
mod lone;
mod pages;
mod preference;
mod pressure;
mod reclaim;
mod reclaimer;
mod refill;
mod selection;
mod sizing;
mod sleep;
mod slots;
mod tlsf;
mod transit;
mod upstream;
pub(crate) mod virtual_memory;
mod waitlist;

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use memlane_core::{Error, Result};

use crate::backend::{self, Place};
use crate::order::Pending;
use crate::os::HUGE_PAGE;
use crate::sync::{Mutex, threads};
pub(crate) use accounting::{Accounting, Reservation};
use allowance::Allowance;
pub(crate) use arena::Arena;
use pages::AddressSpace;
pub(crate) use preference::Preference;
use reclaim::{Dropped, Outgoing};
use reclaimer::Reclaimer;
use sizing::{Class, Request, Sizing};
pub(crate) use slots::{MIN_SLOT, Share, Slot, Slots};
use tlsf::NodeId;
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
    this: Weak<Self>,
    upstream: Upstream,
    sizing: Sizing,
    preference: Preference,
    /// `None` where there is no virtual memory.
    address_space: Option<AddressSpace>,
    pub(crate) accounting: Arc<Accounting>,
    allowance: Allowance,
    /// This lock is taken before an arena's, never after.
    arenas: Mutex<Vec<Arc<Arena>>>,
    outgoing: Mutex<Outgoing>,
    /// Set, under that lock, whenever there is any.
    has_outgoing: AtomicBool,
    reclaimer: Reclaimer,
    peak_at_last_growth: AtomicUsize,
    /// How often the driver has lacked memory, and what it last said.
    refusals: Mutex<(u64, Option<Error>)>,
}

/// A pool's one owner. Others hold the pool only for a moment, so its end is tied to this.
pub(crate) struct OwnedPool(Arc<Pool>);

impl OwnedPool {
    /// Makes a pool with no limit, which by default caches `cache_limit` bytes.
    pub(crate) fn new(upstream: Upstream, preference: Preference, cache_limit: usize) -> Self {
        let gate = Arc::clone(&upstream.gate);
        // Elsewhere the CPU backend only imitates virtual memory, by allocating all that is reserved.
        let is_real = cfg!(unix) || !gate.capabilities.device_memory_on_host;
        let granule = (upstream.purpose == Purpose::Device && is_real)
            .then(|| virtual_memory::granule(&gate).ok().filter(|it| it.is_power_of_two()))
            .flatten();
        let pool = Arc::new_cyclic(|this| Pool {
            this: Weak::clone(this),
            sizing: Sizing::new(&upstream, granule),
            upstream,
            preference,
            address_space: granule.map(|granule| AddressSpace::new(&gate, granule)),
            accounting: Arc::new(Accounting::new()),
            allowance: Allowance::new(cache_limit),
            arenas: Mutex::default(),
            outgoing: Mutex::default(),
            has_outgoing: AtomicBool::new(false),
            reclaimer: Reclaimer::default(),
            peak_at_last_growth: AtomicUsize::new(0),
            refusals: Mutex::default(),
        });
        backend::register_cache(&gate, pool.this.clone());
        Self(pool)
    }
}

impl Deref for OwnedPool {
    type Target = Pool;

    #[inline]
    fn deref(&self) -> &Pool {
        &self.0
    }
}

impl Drop for OwnedPool {
    fn drop(&mut self) {
        let pool = Arc::clone(&self.0);
        if pool.upstream.gate.is_forked() {
            return std::mem::forget(pool);
        }
        threads::clean_up(Box::new(move || {
            pool.reclaimer.close();
            // Memory whose work cannot be shown to have finished is leaked.
            let _ = pool.trim();
        }));
    }
}

impl Pool {
    /// An arena whose blocks are used on the timeline `home`, or on the host for 0. It is that of a
    /// dropped stream if there is one, so that the gaps between the blocks left there get filled.
    pub(crate) fn create_arena(&self, home: u64) -> Arc<Arena> {
        let abandoned = self.arenas().into_iter().find(|arena| arena.take_over(home));
        abandoned.unwrap_or_else(|| self.add_arena(home, false))
    }

    fn add_arena(&self, home: u64, exclusive: bool) -> Arc<Arena> {
        let arena = Arc::new(Arena::new(home, self.sizing.granule.unwrap_or(HUGE_PAGE), exclusive));
        self.arenas.lock().push(Arc::clone(&arena));
        arena
    }

    /// Every arena that holds memory or may yet. The others are forgotten.
    fn arenas(&self) -> Vec<Arc<Arena>> {
        let mut arenas = self.arenas.lock();
        arenas.retain(|arena| {
            let finished = Arc::strong_count(arena) == 1 && arena.lock().is_empty();
            if finished {
                arena.lock().recount(&self.accounting);
            }
            !finished
        });
        arenas.clone()
    }

    fn uses_pages(&self) -> bool {
        self.preference == Preference::Pages
            && self.address_space.as_ref().is_some_and(|space| !space.is_denied())
            && self.sizing.pages_suit(self.accounting.limit.load(Relaxed))
    }

    /// The addresses at which an arena grows, unless it grows by slabs.
    fn address_space_for(&self, arena: &Arena) -> Option<&AddressSpace> {
        self.address_space.as_ref().filter(|_| arena.exclusive || self.uses_pages())
    }

    #[inline]
    fn request(&self, arena: &Arena, size: usize) -> Request {
        let accounting = &self.accounting;
        let (reserved, limit) = (accounting.reserved.load(Relaxed), accounting.limit.load(Relaxed));
        self.sizing.request(size, reserved, limit, || self.address_space_for(arena).is_some())
    }

    /// Hands out a block for `bytes`, which is not 0.
    pub(crate) fn allocate(&self, arena: &Arena, bytes: usize) -> Result<Block> {
        let mut block = match self.allocate_at_hand(arena, bytes) {
            Some(block) => block,
            None => {
                let block =
                    self.refill(arena, self.request(arena, self.sizing.round(bytes)), bytes)?;
                self.accounting.add_live(bytes);
                block
            }
        };
        block.pending.prune();
        Ok(block)
    }

    /// The fast path of [`Self::allocate`], which leaves it to the caller to prune the block's work.
    /// Nothing here takes the block's address, so once inlined it stays in registers.
    #[inline(always)]
    pub(crate) fn allocate_at_hand(&self, arena: &Arena, bytes: usize) -> Option<Block> {
        let request = self.request(arena, self.sizing.round(bytes));
        let mut state = arena.lock();
        let node = state.take_node(request)?;
        self.accounting.add_live(bytes);
        Some(state.block(request.class, node))
    }

    /// Takes back a block that was handed out for `bytes`, with the work still running on it. This
    /// never waits for the device.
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
        self.accounting.remove_live(bytes);
        let arena = lease.lender.as_deref().unwrap_or(arena);
        let mut state = arena.lock();
        if state.put(lease.class, lease.node, pending) {
            state.publish(&self.accounting);
            drop(state);
            if self.may_be_over() {
                self.shed(Some(Dropped { arena, class: lease.class, bytes }));
            }
        }
    }

    /// Lists the parked blocks whose work on other streams has ended.
    pub(crate) fn unpark_idle(&self) {
        for arena in self.arenas() {
            arena.unpark_idle();
            arena.lock().publish(&self.accounting);
        }
    }

    /// The bytes in pages and slabs that hold no live block.
    pub(crate) fn cached_bytes(&self) -> usize {
        let kept: usize = self.arenas.lock().iter().map(|it| it.lock().cached_bytes()).sum();
        kept + self.outgoing_bytes()
    }

    pub(crate) fn cache_limit(&self) -> usize {
        self.allowance.limit()
    }

    /// Caps the cache for good. This is not for a forked child.
    pub(crate) fn set_cache_limit(&self, bytes: usize) {
        self.allowance.fix(bytes);
        self.keep_within_bounds();
    }
}
