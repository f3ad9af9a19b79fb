//! Finding memory when the limit or the driver has no more: everything cached gives way, in order
//! of what it costs.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use memlane_core::{Error, ErrorKind, Result};

use super::pages::Growth;
use super::selection::Selection;
use super::sizing::{Class, Request};
use super::tlsf::{Cached, Fit};
use super::{Arena, Block, Pool, Purpose, Reservation};
use crate::backend::{self, Call};
use crate::diagnostics::Bytes;
use crate::sync::threads;

/// While other threads keep moving memory, a request gives up only after this many tries, and this
/// long. Threads that allocate and trim in a loop can win dozens of times in a row.
const RETRY_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_RETRIES: usize = 64;
const EVICTION_ROUNDS: [usize; 5] = [2 << 20, 6 << 20, 14 << 20, 30 << 20, usize::MAX];

impl Pool {
    /// Finds a block when the pool cannot simply grow.
    pub(super) fn make_room(&self, arena: &Arena, request: Request) -> Result<Option<Block>> {
        // First what delays nobody.
        self.unpark_idle();
        self.free_outgoing();
        let home = arena.lock().home;
        if let Some(block) = self.rearrange(arena, request, Some(home))? {
            return Ok(Some(block));
        }
        // Then memory that other streams still use, since waiting is better than failing.
        let request = Request { may_wait: true, ..request };
        self.arenas().iter().for_each(|other| other.lock().unpark_all());
        if let Some(block) = self.rearrange(arena, request, None)? {
            return Ok(Some(block));
        }
        self.trim()?;
        let fit = Fit { max_slab: usize::MAX, cuts_large_pages: true, ..request.fit };
        let request = Request { fit, ..request };
        let growth = self.grow_by_pages(arena, request, &|_, _| Ok(false))?;
        if let Growth::Done(block) = growth {
            return Ok(Some(block));
        }
        if arena.exclusive {
            return Ok(arena.lock().take_any(request));
        }
        // A slab can fill what a limit leaves beyond its last whole page.
        for want in [self.slab_for(arena, request), request.size] {
            if let Some(block) = self.grow_by_slab(arena, request, want)? {
                return Ok(Some(block));
            }
        }
        self.borrow(request)
    }

    /// Serves a request from the cache of all arenas. That takes no driver call if enough cached pages
    /// lie side by side. Otherwise some are unmapped, and their memory is mapped where it is needed.
    fn rearrange(
        &self,
        arena: &Arena,
        request: Request,
        idle_except: Option<u64>,
    ) -> Result<Option<Block>> {
        self.gather(arena, request, idle_except);
        if let Some(block) = self.take(arena, request)? {
            return Ok(Some(block));
        }
        let wait = idle_except.is_none() && threads::may_wait();
        let evict = |bytes, kept: &Range<usize>| self.evict(bytes, kept, wait);
        Ok(self.grow_by_pages(arena, request, &evict)?.block())
    }

    /// Moves the cached memory that suits a request into its arena, where neighbouring pages join.
    fn gather(&self, arena: &Arena, request: Request, idle_except: Option<u64>) {
        let wanted = &|cached: &Cached<'_>| self.suits(request, cached);
        // Any one page holds a small block, and any one slab that is wanted holds the request.
        let joins = request.class != Class::Small && self.address_space_for(arena).is_some();
        let mut bytes = if joins { usize::MAX } else { request.size };
        let (mut transit, mut extents) = (self.accounting.transits.begin(), Vec::new());
        for other in self.arenas() {
            let classes = &|class| class != request.class || !std::ptr::eq(&*other, arena);
            let mut selection = Selection { classes, wanted, idle_except, bytes, ..Selection::ALL };
            extents.extend(other.remove_cached(&mut selection));
            bytes = selection.bytes;
        }
        transit.moved = !extents.is_empty();
        self.add_to(arena, request.class, extents);
    }

    /// Frees `bytes` of the cache, or as much as there is, outside the addresses `kept`. Returns
    /// whether there was any.
    fn evict(&self, bytes: usize, kept: &Range<usize>, wait: bool) -> Result<bool> {
        let slabs_go = wait || !self.upstream.gate.capabilities.frees_wait;
        let may_go = |cached: &Cached<'_>| match cached.is_slab {
            true => slabs_go,
            false => cached.range.end <= kept.start || kept.end <= cached.range.start,
        };
        let (mut transit, arenas) = (self.accounting.transits.begin(), self.arenas());
        let (mut extents, mut left) = (Vec::new(), bytes);
        // The shortest stretches go first, since the fewest requests could use them where they lie.
        for longest in EVICTION_ROUNDS {
            let wanted = &|cached: &Cached<'_>| cached.range.len() <= longest && may_go(cached);
            let idle_except = (!wait).then_some(0);
            let mut selection = Selection { wanted, idle_except, bytes: left, ..Selection::ALL };
            for arena in &arenas {
                extents.extend(arena.remove_cached(&mut selection).into_iter().map(|it| it.1));
            }
            left = selection.bytes;
        }
        transit.moved = !extents.is_empty();
        self.free_all(extents).map(|()| transit.moved)
    }

    /// Cuts a block from the free space of any stream and class, that of the oldest stream first.
    fn borrow(&self, request: Request) -> Result<Option<Block>> {
        let mut lenders = Vec::<(u64, Arc<Arena>)>::new();
        for arena in self.arenas().into_iter().filter(|it| !it.exclusive) {
            let home = arena.lock().home;
            lenders.insert(lenders.partition_point(|it| it.0 <= home), (home, arena));
        }
        for grows in [false, true] {
            for (lender, class) in
                lenders.iter().flat_map(|it| Class::ALL.map(|class| (&it.1, class)))
            {
                let page = request.page.min(class.largest_page());
                let request = Request { class, page, ..request };
                let found = match grows {
                    false => lender.lock().take_any(request),
                    true => self.extend_edge(lender, request)?,
                };
                if let Some(mut block) = found {
                    block.lease.lender = Some(Arc::clone(lender));
                    return Ok(Some(block));
                }
            }
        }
        Ok(None)
    }

    /// Begins a block in the free end of a partly used page, so that it needs fewer new ones.
    fn extend_edge(&self, lender: &Arena, request: Request) -> Result<Option<Block>> {
        let spare: usize = lender.lock().edges(request).iter().map(Range::len).sum();
        // To map pages until the driver refuses one, and then unmap them, is slow.
        if spare == 0 || request.size.saturating_sub(spare) > self.free_memory()? {
            return Ok(None);
        }
        Ok(self.grow_by_pages(lender, request, &|_, _| Ok(false))?.block())
    }

    /// Repeats an `attempt` to get `bytes` that may have failed only because memory was in transit, or
    /// lay in the cache of another context on the device.
    pub(super) fn persist<R>(
        &self,
        bytes: usize,
        attempt: &mut dyn FnMut() -> Result<Option<R>>,
    ) -> Result<R> {
        let (accounting, start) = (&self.accounting, Instant::now());
        let mut refused = false;
        for _ in (0..).take_while(|&tries| tries < MIN_RETRIES || start.elapsed() < RETRY_TIMEOUT) {
            let (moves, refusals) = (accounting.transits.moves(bytes), self.refusals.lock().0);
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            let give_way = |wait| backend::make_caches_give_way(&self.upstream.gate, wait);
            refused = self.refusals.lock().0 != refusals;
            if refused && (give_way(false) || give_way(true)) {
                continue;
            }
            let could_fit =
                accounting.live().saturating_add(bytes) <= accounting.limit.load(Relaxed);
            if !(could_fit && threads::may_wait() && accounting.transits.any_since(bytes, moves)) {
                break;
            }
        }
        // The figures alone would mislead where the cause is another, such as a limit of the system's.
        let (error, cause) = (self.out_of_memory(bytes), self.refusals.lock().1.clone());
        Err(match cause.filter(|_| refused) {
            Some(cause) => Error::new(ErrorKind::OutOfMemory, format!("{error}; {cause}")),
            None => error,
        })
    }

    /// Lets `allocate` take `bytes` from the driver outside the pool, within the pool's limit.
    /// Cached memory gives way, both to the limit and to an `OutOfMemory` from `allocate`. All the
    /// bytes start as live.
    pub(crate) fn reserve_unpooled<R>(
        &self,
        bytes: usize,
        allocate: &mut dyn FnMut() -> Result<R>,
    ) -> Result<(R, Reservation)> {
        let (made, mut reservation) = self.reserve_unpooled_idle(bytes, allocate)?;
        reservation.set_live(bytes);
        Ok((made, reservation))
    }

    /// Like [`Self::reserve_unpooled`], but none of the bytes start as live.
    pub(crate) fn reserve_unpooled_idle<R>(
        &self,
        bytes: usize,
        allocate: &mut dyn FnMut() -> Result<R>,
    ) -> Result<(R, Reservation)> {
        let made = self.with_room(bytes, allocate)?;
        Ok((made, Reservation::new(&self.accounting, bytes)))
    }

    /// Calls `allocate` with `bytes` counted as reserved, which they stay if it succeeds.
    pub(super) fn with_room<R>(
        &self,
        bytes: usize,
        allocate: &mut dyn FnMut() -> Result<R>,
    ) -> Result<R> {
        let made = self.evict_until_made(bytes, bytes, allocate)?;
        self.accounting.driver_allocations.fetch_add(1, Relaxed);
        Ok(made)
    }

    /// Lets the cache give way until `allocate` gets its `bytes` from the driver, and the limit has room
    /// for the `uncounted` ones among them. Those stay counted as reserved if it succeeds.
    pub(super) fn evict_until_made<R>(
        &self,
        bytes: usize,
        uncounted: usize,
        allocate: &mut dyn FnMut() -> Result<R>,
    ) -> Result<R> {
        let (accounting, total) = (&self.accounting, self.upstream.gate.capabilities.total_memory);
        if bytes > accounting.limit.load(Relaxed).min(total) {
            return Err(self.out_of_memory(bytes));
        }
        let mut attempt = || {
            let _transit = accounting.transits.begin();
            if accounting.reserve(uncounted, uncounted).is_none() {
                return Ok(None);
            }
            self.unless_refused(bytes, allocate().inspect_err(|_| accounting.unreserve(uncounted)))
        };
        let mut made = attempt()?;
        // Idle memory goes first, and no more of it than is needed.
        let short =
            || uncounted.checked_sub(accounting.room()).filter(|&it| it > 0).unwrap_or(bytes);
        if made.is_none() && self.evict(short(), &(0..0), false)? {
            made = attempt()?;
        }
        made.map_or_else(|| self.persist(bytes, &mut || self.trim().and_then(|()| attempt())), Ok)
    }

    /// The bytes that the driver has left. Where it does not tell, all that the pool has not taken.
    pub(crate) fn free_memory(&self) -> Result<usize> {
        let (gate, reserved) = (&self.upstream.gate, self.accounting.reserved.load(Relaxed));
        Ok(match self.upstream.purpose {
            Purpose::Pinned => self.sizing.max_block.saturating_sub(reserved),
            Purpose::Device => gate
                .call(Call::Query, |backend| backend.free_memory())?
                .unwrap_or(gate.capabilities.total_memory.saturating_sub(reserved)),
        })
    }

    #[cold]
    pub(crate) fn out_of_memory(&self, asked: usize) -> Error {
        let (live, cached) = (self.accounting.live(), self.cached_bytes());
        let (reserved, limit) =
            (self.accounting.reserved.load(Relaxed), self.accounting.limit.load(Relaxed));
        let kind = if self.upstream.purpose == Purpose::Pinned { "pinned" } else { "device" };
        let total = self.upstream.gate.capabilities.total_memory;
        let free = self.free_memory().unwrap_or(total.saturating_sub(reserved));
        let units = if self.uses_pages() { "pages" } else { "slabs" };
        let mut message = format!(
            "out of {kind} memory: asked for {}; live {}; stranded in partly used {units} {}; cached {}; free {}",
            Bytes(asked),
            Bytes(live),
            Bytes(reserved.saturating_sub(live + cached)),
            Bytes(cached),
            Bytes(free.min(self.accounting.room())),
        );
        if limit != usize::MAX {
            message += &format!("; the context's limit is {}", Bytes(limit));
        } else if asked > self.sizing.max_block {
            message += &format!("; one allocation holds at most {}", Bytes(self.sizing.max_block));
        }
        Error::new(ErrorKind::OutOfMemory, message + &self.accounting.tally.largest())
    }
}
