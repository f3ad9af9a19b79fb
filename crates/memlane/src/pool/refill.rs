//! The slow paths: finding memory that no arena has at hand, and giving slabs back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use memlane_core::{Error, ErrorKind, Result};

use super::arena::Class;
use super::tlsf::Fit;
use super::transit::Transit;
use super::upstream::Slab;
use super::{Accounting, Arena, Block, Pool, Purpose, Reservation, Upstream};
use crate::backend::Call;
use crate::diagnostics::Bytes;
use crate::order::Pending;
use crate::sync::threads;

/// Past this many parked bytes, a stream reuses them, and so waits for other streams, rather than grow.
const MAX_PARKED: usize = 256 << 20;
/// A stream keeps this many unused bytes from the others, so that two do not trade one slab.
const KEPT_FROM_OTHERS: usize = 32 << 20;
/// How far the reserve may pass the peak, beyond a tenth, before outgrown slabs are freed.
const SLACK: usize = 48 << 20;
/// While other threads keep moving slabs, a request gives up only after this many tries, and this
/// long. Threads that allocate and trim in a loop can win dozens of times in a row.
const RETRY_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_RETRIES: usize = 64;

impl Pool {
    /// Finds a block of `size` for a request of `asked` bytes, by ever more costly means.
    #[cold]
    pub(super) fn refill(&self, arena: &Arena, size: usize, asked: usize) -> Result<Block> {
        if size > self.sizing.max_slab.min(self.accounting.limit.load(Relaxed)) {
            return Err(self.out_of_memory(asked));
        }
        let (class, snug) = (Class::of(size), self.snug_fit(size));
        let mut state = arena.lock();
        state.unpark_idle();
        if state.parked_bytes > MAX_PARKED {
            state.unpark_all();
        }
        if let Some(block) = state.take(class, size, snug) {
            return Ok(block);
        }
        let growing = state.nearly_fits(size);
        drop(state);

        if let Some(block) = self.adopt(arena, size, snug, false) {
            return Ok(block);
        }
        let (reserved, limit) =
            (self.accounting.reserved.load(Relaxed), self.accounting.limit.load(Relaxed));
        let want = self.sizing.slab_for(size, reserved, limit, growing);
        self.free_outgrown(arena, size, want);
        if let Some(block) = self.grow(arena, size, want)? {
            return Ok(block);
        }

        self.persist(asked, &mut || self.make_room(arena, size, want))
    }

    /// Finds a block when the pool cannot grow. It takes blocks that other streams still use, since
    /// making the new owner wait is better than failing.
    fn make_room(&self, arena: &Arena, size: usize, want: usize) -> Result<Option<Block>> {
        let snug = self.snug_fit(size);
        self.arenas().iter().for_each(|other| other.lock().unpark_all());
        let found = arena.lock().take(Class::of(size), size, snug);
        if let Some(block) = found.or_else(|| self.adopt(arena, size, snug, true)) {
            return Ok(Some(block));
        }
        self.trim()?;
        for want in [want, size] {
            if let Some(block) = self.grow(arena, size, want)? {
                return Ok(Some(block));
            }
        }
        Ok(self.take_anywhere(size))
    }

    /// Repeats an `attempt` to get `bytes` that may have failed only because slabs were in transit.
    fn persist<R>(
        &self,
        bytes: usize,
        attempt: &mut dyn FnMut() -> Result<Option<R>>,
    ) -> Result<R> {
        let (accounting, start) = (&self.accounting, Instant::now());
        for _ in (0..).take_while(|&tries| tries < MIN_RETRIES || start.elapsed() < RETRY_TIMEOUT) {
            let moves = accounting.transits.moves();
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            let could_fit =
                accounting.live().saturating_add(bytes) <= accounting.limit.load(Relaxed);
            if !(could_fit && threads::may_wait() && accounting.transits.any_since(moves)) {
                break;
            }
        }
        Err(self.out_of_memory(bytes))
    }

    /// Moves an unused slab over from another arena: an idle one that it can spare, or with
    /// `urgent` any.
    fn adopt(&self, arena: &Arena, size: usize, fit: Fit, urgent: bool) -> Option<Block> {
        let most = match fit {
            Fit::Exact => size,
            Fit::SlabUpTo(most) => most,
        };
        let mut transit = self.accounting.transits.begin();
        let (slab, pending) =
            self.arenas().iter().filter(|other| !std::ptr::eq(&***other, arena)).find_map(
                |other| {
                    let mut state = other.lock();
                    if !(urgent
                        || other.is_abandoned()
                        || state.unused_bytes() + state.parked_bytes > KEPT_FROM_OTHERS)
                    {
                        return None;
                    }
                    state.unpark_idle();
                    let mut found = false;
                    let mut pick = |class: Class, bytes: usize, pending: &mut Pending| {
                        let suits =
                            !found && class == Class::of(size) && (size..=most).contains(&bytes);
                        let picked = suits && (urgent || pending.poll(0));
                        found |= picked;
                        picked
                    };
                    state.remove_unused(&mut pick).pop()
                },
            )?;
        let block = arena.lock().add_slab(slab, pending, size);
        transit.moved = true;
        Some(block)
    }

    /// Cuts a block from any free space at all.
    pub(super) fn take_anywhere(&self, size: usize) -> Option<Block> {
        self.arenas().into_iter().find_map(|arena| {
            let found = Class::ALL
                .into_iter()
                .find_map(|class| arena.lock().take(class, size, self.sizing.any_fit()));
            let mut block = found?;
            block.lease.lender = Some(arena);
            Some(block)
        })
    }

    /// Adds a slab of `want` bytes, shrunk to fit the limit, and hands out `size` of it.
    pub(super) fn grow(&self, arena: &Arena, size: usize, want: usize) -> Result<Option<Block>> {
        let mut transit = self.accounting.transits.begin();
        let Some(bytes) = self.accounting.reserve(size, want) else {
            return Ok(None);
        };
        self.add_reserved(arena, size, bytes).inspect(|block| transit.moved = block.is_some())
    }

    /// Adds a slab whose `bytes` the accounting already counts. `None` means that the driver has none.
    pub(super) fn add_reserved(
        &self,
        arena: &Arena,
        size: usize,
        bytes: usize,
    ) -> Result<Option<Block>> {
        let Some(slab) = self.ask_driver(bytes, &mut || self.upstream.allocate(bytes))? else {
            return Ok(None);
        };
        let mut block = arena.lock().add_slab(slab, Pending::default(), size);
        block.zeroed = slab.registered;
        Ok(Some(block))
    }

    fn ask_driver<R>(
        &self,
        reserved: usize,
        allocate: &mut dyn FnMut() -> Result<R>,
    ) -> Result<Option<R>> {
        let outcome = allocate();
        match &outcome {
            Ok(_) => _ = self.accounting.driver_allocations.fetch_add(1, Relaxed),
            Err(_) => self.accounting.unreserve(reserved),
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            other => other.map(Some),
        }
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
        let total = self.upstream.gate.capabilities.total_memory;
        if bytes > self.accounting.limit.load(Relaxed).min(total) {
            return Err(self.out_of_memory(bytes));
        }
        let mut attempt = || match self.accounting.reserve(bytes, bytes) {
            Some(_) => self.ask_driver(bytes, allocate),
            None => Ok(None),
        };
        let made = match attempt()? {
            Some(made) => made,
            None => self.persist(bytes, &mut || self.trim().and_then(|()| attempt()))?,
        };
        Ok((made, Reservation::new(&self.accounting, bytes)))
    }

    /// Frees idle slabs too small for `size`, if a new one of `want` bytes would take the reserve
    /// well past the most that was ever live. Buffers that keep growing leave such slabs behind.
    fn free_outgrown(&self, arena: &Arena, size: usize, want: usize) {
        let peak = self.accounting.peak.load(Relaxed).max(self.accounting.live() + size);
        let excess = (self.accounting.reserved.load(Relaxed) + want)
            .saturating_sub(peak + peak / 10 + SLACK);
        self.free_idle(arena, excess, size);
    }

    /// Frees idle slabs until the cache and the reserve are within their limits.
    #[cold]
    pub(super) fn shed(&self) {
        self.unpark_idle();
        let over_cache =
            self.unused_bytes().saturating_sub(self.accounting.cache_limit.load(Relaxed));
        let over_limit = self
            .accounting
            .reserved
            .load(Relaxed)
            .saturating_sub(self.accounting.limit.load(Relaxed));
        self.arenas().iter().fold(over_cache.max(over_limit), |excess, arena| {
            self.free_idle(arena, excess, usize::MAX)
        });
    }

    /// Frees idle slabs of fewer than `below` bytes until `excess` is gone, and returns its rest.
    fn free_idle(&self, arena: &Arena, mut excess: usize, below: usize) -> usize {
        if excess > 0 && threads::may_wait() {
            let transit = self.accounting.transits.begin();
            let slabs = arena.lock().remove_unused(&mut |_, bytes, pending| {
                let picked = excess > 0 && bytes < below && pending.poll(0);
                excess = excess.saturating_sub(if picked { bytes } else { 0 });
                picked
            });
            // Nobody asked for this, so there is nobody to tell: a failure leaks the slab.
            let _ = free_slabs(slabs, transit, &self.upstream, &self.accounting);
        }
        excess
    }

    /// Frees every unused slab, waiting for the work on it.
    pub(crate) fn trim(&self) -> Result<()> {
        free_all_unused(&self.arenas(), &self.upstream, &self.accounting)
    }

    #[cold]
    pub(crate) fn out_of_memory(&self, asked: usize) -> Error {
        let (live, cached) = (self.accounting.live(), self.unused_bytes());
        let (reserved, limit) =
            (self.accounting.reserved.load(Relaxed), self.accounting.limit.load(Relaxed));
        let gate = &self.upstream.gate;
        let (kind, free) = match self.upstream.purpose {
            Purpose::Pinned => ("pinned", self.sizing.max_slab.saturating_sub(reserved)),
            Purpose::Device => {
                let told = gate.call(Call::Query, |backend| backend.free_memory()).ok().flatten();
                ("device", told.unwrap_or(gate.capabilities.total_memory.saturating_sub(reserved)))
            }
        };
        let mut message = format!(
            "out of {kind} memory: asked for {}; live {}; stranded in partly used slabs {}; cached {}; free {}",
            Bytes(asked),
            Bytes(live),
            Bytes(reserved.saturating_sub(live + cached)),
            Bytes(cached),
            Bytes(free.min(limit.saturating_sub(reserved))),
        );
        if limit != usize::MAX {
            message += &format!("; the context's limit is {}", Bytes(limit));
        } else if asked > self.sizing.max_slab {
            message += &format!("; one allocation holds at most {}", Bytes(self.sizing.max_slab));
        }
        Error::new(ErrorKind::OutOfMemory, message)
    }
}

pub(super) fn free_all_unused(
    arenas: &[Arc<Arena>],
    upstream: &Upstream,
    accounting: &Accounting,
) -> Result<()> {
    let transit = accounting.transits.begin();
    let slabs = arenas.iter().flat_map(|arena| {
        let mut state = arena.lock();
        state.unpark_all();
        // A slab that this thread may not wait for would be leaked.
        state.remove_unused(&mut |_, _, pending| threads::may_wait() || pending.poll(0))
    });
    free_slabs(slabs.collect(), transit, upstream, accounting)
}

/// Frees what it can and returns the first error. A slab that fails is leaked, and stays counted.
fn free_slabs(
    slabs: Vec<(Slab, Pending)>,
    mut transit: Transit<'_>,
    upstream: &Upstream,
    accounting: &Accounting,
) -> Result<()> {
    transit.moved = !slabs.is_empty();
    let mut outcome = Ok(());
    for (slab, pending) in slabs {
        // SAFETY: the slab has left its tlsf, so no block of it is out, and its work is waited for.
        let freed = pending.wait().and_then(|()| unsafe { upstream.free(slab) });
        outcome = outcome.and(freed.map(|()| accounting.unreserve(slab.bytes)));
    }
    outcome
}
