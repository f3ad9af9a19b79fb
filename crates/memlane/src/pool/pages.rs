//! Growing a pool by pages of virtual memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{ErrorKind, Result};

use super::addresses::{Holes, Placement};
use super::sizing::Request;
use super::tlsf::{Extent, Memory, Run};
use super::virtual_memory::{self, AddressRange};
use super::{Arena, Block, Pool};
use crate::backend::Gate;
use crate::os;
use crate::sync::Mutex;

/// One range has this many times the device's memory in addresses, which cost nothing.
const RANGE_FACTOR: usize = 4;
/// Under a limit on addresses, it takes at most one in this many, since the rest of the process needs some too.
const LIMIT_SHARE: usize = 4;
const FEW_PAGES: usize = 16;

/// The ranges of addresses that a pool has reserved.
pub(super) struct AddressSpace {
    gate: Arc<Gate>,
    granule: usize,
    holes: Mutex<Holes>,
    ranges: Mutex<Vec<AddressRange>>,
    /// Whether a further range is not to be had, as under a limit on addresses.
    exhausted: AtomicBool,
}

impl AddressSpace {
    pub(super) fn new(gate: &Arc<Gate>, granule: usize) -> Self {
        Self {
            gate: Arc::clone(gate),
            granule,
            holes: Mutex::new(Holes::new(granule)),
            ranges: Mutex::default(),
            exhausted: AtomicBool::new(false),
        }
    }

    /// The part of a range that is used. The last granule is not, so that no run of pages can
    /// continue into another range.
    fn usable(&self, range: &AddressRange) -> Range<usize> {
        let start = range.start.address().next_multiple_of(self.granule);
        start..start + range.bytes - 2 * self.granule
    }

    /// Finds addresses for a block, and reserves more if need be. `None` means that there are none.
    fn claim(
        &self,
        size: usize,
        edges: &[Range<usize>],
        aligned: bool,
    ) -> Result<Option<Placement>> {
        loop {
            let placement = self.holes.lock().claim(size, edges, aligned);
            if placement.is_some() || self.exhausted.load(Relaxed) {
                return Ok(placement);
            }
            let total = self.gate.capabilities.total_memory;
            let bytes = total.saturating_mul(RANGE_FACTOR).min(os::max_addresses() / LIMIT_SHARE);
            if bytes < total {
                self.exhausted.store(true, Relaxed);
                return Ok(None);
            }
            match AddressRange::reserve(&self.gate, (bytes / self.granule + 2) * self.granule) {
                Ok(range) => {
                    self.add_hole(self.usable(&range));
                    self.ranges.lock().push(range);
                }
                Err(error) => match error.kind() {
                    ErrorKind::OutOfMemory
                    | ErrorKind::InvalidArgument
                    | ErrorKind::Unsupported => {
                        self.exhausted.store(true, Relaxed);
                    }
                    _ => return Err(error),
                },
            }
        }
    }

    /// Whether the very first range was refused, so that there will never be pages.
    pub(super) fn is_denied(&self) -> bool {
        self.exhausted.load(Relaxed) && self.ranges.lock().is_empty()
    }

    pub(super) fn add_hole(&self, addresses: Range<usize>) {
        self.holes.lock().add(addresses);
    }

    /// # Safety
    /// The pages are in no arena, and all work on them has finished.
    pub(super) unsafe fn unmap(&self, pages: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { virtual_memory::unmap(&self.gate, pages.clone()) }?;
        self.add_hole(pages);
        Ok(())
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        for mut range in std::mem::take(self.ranges.get_mut()) {
            let usable = self.usable(&range);
            // Otherwise pages were leaked in it, and it must stay too.
            if self.holes.get_mut().around(usable.start) == Some(usable) {
                // SAFETY: all of it is one hole, and the pool has gone.
                let _ = unsafe { range.release() };
            }
        }
    }
}

/// How an attempt to grow ended.
pub(super) enum Growth {
    Done(Block),
    /// The limit or the driver has no room.
    NoRoom,
    /// Only a slab can help.
    NoPages,
}

impl Growth {
    pub(super) fn block(self) -> Option<Block> {
        if let Self::Done(block) = self { Some(block) } else { None }
    }
}

/// Gives back at least this many cached bytes, none of them in the range, if it can.
pub(super) type Evict<'a> = &'a dyn Fn(usize, &Range<usize>) -> Result<bool>;

impl Pool {
    /// Maps the pages that a block lacks. If there is no room, `evict` may make some.
    pub(super) fn grow_by_pages(
        &self,
        arena: &Arena,
        request: Request,
        evict: Evict<'_>,
    ) -> Result<Growth> {
        let Some(space) = self.address_space_for(arena) else {
            return Ok(Growth::NoPages);
        };
        // A block that shares its first page keeps one more page than it need, once its neighbour has
        // gone. That is the price of packing blocks tightly, which blocks of whole pages do anyway,
        // and which a limit of a few pages cannot afford.
        let is_cramped = self.accounting.limit.load(Relaxed) / space.granule <= FEW_PAGES;
        let aligned = is_cramped || request.size.is_multiple_of(space.granule);
        loop {
            let edges = arena.lock().edges(request);
            let Some(placement) = space.claim(request.size, &edges, aligned)? else {
                return Ok(Growth::NoPages);
            };
            let mut transit = self.accounting.transits.begin();
            let mut runs = Vec::new();
            let mapped = self.map_holes(space, &placement, request, evict, &mut runs);
            placement.holes[runs.len()..].iter().for_each(|hole| space.add_hole(hole.clone()));
            transit.moved = !runs.is_empty();

            let mut state = arena.lock();
            let tlsf = state.tlsf(request.class);
            let (mut free, block) = (None, placement.block);
            for run in runs {
                free = Some(tlsf.insert(Extent::new(Memory::Pages(run))));
            }
            // Another thread may have taken the free ends that the block was to span.
            let free = free.filter(|&free| {
                let range = tlsf.range(free);
                range.start <= block.start && block.end <= range.end
            });
            let found = free.map(|free| state.take_range(request.class, free, block));
            let found = found.or_else(|| state.take(request));
            state.publish(&self.accounting);
            drop(state);
            match found {
                Some(block) => return Ok(Growth::Done(block)),
                None if mapped? => {}
                None => return Ok(Growth::NoRoom),
            }
        }
    }

    /// Maps a placement's holes in order, and returns whether there was room for all.
    fn map_holes(
        &self,
        space: &AddressSpace,
        placement: &Placement,
        request: Request,
        evict: Evict<'_>,
        runs: &mut Vec<Run>,
    ) -> Result<bool> {
        let (accounting, mut left) = (&self.accounting, placement.bytes_to_map());
        while accounting.reserve(left, left).is_none() {
            if !evict(left.saturating_sub(accounting.room()).max(1), &placement.block)? {
                return Ok(false);
            }
        }
        let outcome = placement.holes.iter().try_for_each(|hole| {
            let pages = placement.pages(hole, request.page, space.granule);
            // SAFETY: the placement has claimed the hole, so nothing is mapped there.
            while let Err(error) = unsafe { virtual_memory::map(&space.gate, hole.start, &pages) } {
                if error.kind() != ErrorKind::OutOfMemory || !evict(left, &placement.block)? {
                    return Err(error);
                }
            }
            left -= hole.len();
            self.note_growth(hole.len());
            runs.push(Run::of_pages(hole.start, &pages, space.granule));
            Ok(())
        });
        accounting.unreserve(left);
        Ok(self.unless_refused(request.size, outcome)?.is_some())
    }
}
