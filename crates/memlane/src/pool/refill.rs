//! Finding a block that its arena does not have at hand, while there is room to grow.

use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{ErrorKind, Result};

use super::pages::Growth;
use super::selection::Selection;
use super::sizing::{Class, Request};
use super::tlsf::{Cached, Extent, Memory};
use super::{Arena, Block, Pool};
use crate::os::HUGE_PAGE;

/// Past this many parked bytes, a stream reuses them, and so waits for other streams, rather than grow.
const MAX_PARKED: usize = 256 << 20;
/// A stream keeps this many cached bytes from the others, so that two do not trade one page.
const KEPT_FROM_OTHERS: usize = 32 << 20;
/// How far the reserve may pass the peak, beyond a tenth, before outgrown memory is freed.
const SLACK: usize = 48 << 20;
/// How many pieces of cached memory a search looks at when growing would do as well.
pub(super) const SEARCH_DEPTH: usize = 128;

impl Pool {
    /// Finds a block for a request of `asked` bytes, by ever more costly means.
    #[cold]
    pub(super) fn refill(
        &self,
        arena: &Arena,
        mut request: Request,
        asked: usize,
    ) -> Result<Block> {
        if request.size > self.sizing.max_block.min(self.accounting.limit.load(Relaxed)) {
            return Err(self.out_of_memory(asked));
        }
        if arena.exclusive {
            request.fit.max_slab = 0;
        }
        let found = self.find_or_grow(arena, request).and_then(|found| match found {
            Some(block) => Ok(block),
            None => self.persist(asked, &mut || self.make_room(arena, request)),
        });
        // More may have been taken back from the outgoing memory than the block needed.
        if self.accounting.spare_bound.load(Relaxed) > self.allowance.bytes() {
            self.shed(None);
        }
        found
    }

    fn find_or_grow(&self, arena: &Arena, mut request: Request) -> Result<Option<Block>> {
        arena.unpark_idle();
        self.recall(arena, request);
        if request.class == Class::Huge {
            self.promote(arena);
        }
        let mut state = arena.lock();
        if state.parked_bytes() > MAX_PARKED {
            state.unpark_all();
            request.may_wait = true;
        }
        state.publish(&self.accounting);
        drop(state);
        if let Some(block) = self.take(arena, request)?.or_else(|| self.adopt(arena, request)) {
            return Ok(Some(block));
        }
        // A program that has planned for its limit counts on this not taking a page of its own.
        let is_limited = self.accounting.limit.load(Relaxed) < usize::MAX;
        if is_limited
            && request.class == Class::Medium
            && let Some(block) = arena.lock().take_gap(request)
        {
            return Ok(Some(block));
        }
        self.free_outgrown(arena, request.size);
        match self.grow_by_pages(arena, request, &|_, _| Ok(false))? {
            Growth::Done(block) => Ok(Some(block)),
            Growth::NoPages if !arena.exclusive => {
                self.grow_by_slab(arena, request, self.slab_for(arena, request))
            }
            Growth::NoPages | Growth::NoRoom => Ok(None),
        }
    }

    /// Cuts a block from the arena's free lists. Where that fails only because the block would
    /// strand part of a large page, the page is unmapped, so that small ones can take its place.
    pub(super) fn take(&self, arena: &Arena, request: Request) -> Result<Option<Block>> {
        let found = arena.lock().take(request);
        if found.is_none() && !request.fit.cuts_large_pages {
            let mut transit = self.accounting.transits.begin();
            let page = arena.lock().tlsf(request.class).remove_cut_page(request.size);
            transit.moved = page.is_some();
            self.free_all(page)?;
        }
        Ok(found)
    }

    /// Takes back outgoing memory that only this stream's work keeps from being freed.
    fn recall(&self, arena: &Arena, request: Request) {
        if !self.has_outgoing.load(Relaxed) {
            return;
        }
        let (mut transit, home) = (self.accounting.transits.begin(), arena.lock().home);
        let mut needs_slab = true;
        let extents = self.outgoing.lock().busy.pop_where(SEARCH_DEPTH, |(class, extent)| {
            (*class == request.class || (*class, request.class) == (Class::Large, Class::Huge))
                && extent.pending.is_only_on(home)
                && (matches!(extent.memory, Memory::Pages(_))
                    || (request.suits_slab(extent.bytes()) && std::mem::take(&mut needs_slab)))
        });
        transit.moved = !extents.is_empty();
        self.note_miss(request.size.min(extents.iter().map(|(_, it)| it.bytes()).sum()));
        self.add_to(arena, request.class, extents);
    }

    /// Moves an arena's cached pages for large blocks to its huge ones, since a buffer that grows past
    /// that size leaves much behind. Between the other classes, a loop would only move them to and fro.
    fn promote(&self, arena: &Arena) {
        let mut transit = self.accounting.transits.begin();
        let (classes, wanted) = (&|class| class == Class::Large, &|it: &Cached<'_>| !it.is_slab);
        let extents = arena.remove_cached(&mut Selection { classes, wanted, ..Selection::ALL });
        transit.moved = !extents.is_empty();
        self.add_to(arena, Class::Huge, extents);
    }

    pub(super) fn add_to(&self, arena: &Arena, class: Class, extents: Vec<(Class, Extent)>) {
        let mut state = arena.lock();
        for (_, extent) in extents {
            state.tlsf(class).insert(extent);
        }
        state.publish(&self.accounting);
    }

    /// Whether cached memory may move to the heap that serves a request.
    pub(super) fn suits(&self, request: Request, cached: &Cached<'_>) -> bool {
        if cached.is_slab {
            // A small block that lives on would keep all of a large one.
            let is_too_large = request.class == Class::Small && cached.range.len() > HUGE_PAGE;
            return request.suits_slab(cached.range.len()) && !is_too_large;
        }
        cached.largest_page() <= request.class.largest_page().max(self.sizing.granule.unwrap_or(0))
    }

    /// Moves enough idle memory over from an arena that can spare it, and cuts the block from that.
    fn adopt(&self, arena: &Arena, request: Request) -> Option<Block> {
        let (mut transit, home) = (self.accounting.transits.begin(), arena.lock().home);
        let wanted = &|cached: &Cached<'_>| {
            cached.range.len() >= request.size && self.suits(request, cached)
        };
        self.arenas().iter().find_map(|other| {
            let state = other.lock();
            let spare = state.cached_bytes() + state.parked_bytes();
            drop(state);
            let may_spare = spare > KEPT_FROM_OTHERS || other.is_abandoned();
            if spare < request.size || !may_spare || std::ptr::eq(&**other, arena) {
                return None;
            }
            other.unpark_idle();
            let extents = other.remove_cached(&mut Selection {
                classes: &|class| class <= request.class,
                wanted,
                idle_except: Some(home),
                bytes: request.size,
                depth: SEARCH_DEPTH,
            });
            if extents.is_empty() {
                return None;
            }
            transit.moved = true;
            self.add_to(arena, request.class, extents);
            arena.lock().take(request)
        })
    }

    /// Frees idle memory in pieces too small for `size`, if growing by that much would take the
    /// reserve well past the most that was ever live. Buffers that keep growing leave such pieces.
    fn free_outgrown(&self, arena: &Arena, size: usize) {
        let accounting = &self.accounting;
        let peak = accounting.peak.load(Relaxed).max(accounting.live() + size);
        // While the peak stands still, sizes only vary, and short stretches of pages will be used again.
        let is_rising = self.peak_at_last_growth.swap(peak, Relaxed) < peak;
        let excess =
            (accounting.reserved.load(Relaxed) + size).saturating_sub(peak + peak / 10 + SLACK);
        if excess == 0 {
            return;
        }
        let mut transit = accounting.transits.begin();
        let extents = arena.remove_cached(&mut Selection {
            wanted: &|cached| (cached.is_slab || is_rising) && cached.range.len() < size,
            idle_except: Some(0),
            bytes: excess,
            depth: SEARCH_DEPTH,
            ..Selection::ALL
        });
        transit.moved = !extents.is_empty();
        self.send_back(extents);
    }

    pub(super) fn slab_for(&self, arena: &Arena, request: Request) -> usize {
        let (reserved, limit) =
            (self.accounting.reserved.load(Relaxed), self.accounting.limit.load(Relaxed));
        let growing = arena.lock().tlsf(request.class).nearly_fits(request.size);
        self.sizing.slab_for(request.size, reserved, limit, growing)
    }

    /// Adds a slab of `want` bytes, shrunk to fit the limit, and cuts the block from it.
    pub(super) fn grow_by_slab(
        &self,
        arena: &Arena,
        request: Request,
        want: usize,
    ) -> Result<Option<Block>> {
        let mut transit = self.accounting.transits.begin();
        let Some(bytes) = self.accounting.reserve(request.size, want) else {
            return Ok(None);
        };
        let made = self.upstream.allocate(bytes).inspect_err(|_| self.accounting.unreserve(bytes));
        let Some(slab) = self.unless_refused(request.size, made)? else {
            return Ok(None);
        };
        transit.moved = true;
        self.note_growth(bytes);
        let mut state = arena.lock();
        let free = state.tlsf(request.class).insert(Extent::new(Memory::Slab(slab)));
        let block = state.take_range(request.class, free, 0..request.size);
        Ok(Some(Block { zeroed: slab.registered, ..block }))
    }

    /// Makes `None` of the driver's lack of memory for a request of `bytes`. The caller has given back
    /// what it held for that, and its transit is still under way.
    pub(super) fn unless_refused<R>(&self, bytes: usize, outcome: Result<R>) -> Result<Option<R>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.accounting.transits.note_refused(bytes);
                let mut refusals = self.refusals.lock();
                *refusals = (refusals.0 + 1, Some(error));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Counts memory that the driver has supplied for an arena.
    pub(super) fn note_growth(&self, bytes: usize) {
        self.accounting.driver_allocations.fetch_add(1, Relaxed);
        self.note_miss(bytes);
    }

    fn note_miss(&self, bytes: usize) {
        // With no thread, nothing would take the larger allowance away again.
        if self.allowance.note_missed(bytes) && !self.reclaimer.wake(self) {
            self.allowance.forget();
        }
    }
}
