//! A reserved range of addresses, and the pages of memory behind its start.
//!
//! Each page costs driver calls, and can only be unmapped whole. So a page is at most an eighth
//! of what lies before it: a GiB takes 56 pages, not 512, and a shrink strands at most an eighth.

use std::sync::Arc;

use memlane_core::{MemoryType, Result};

use crate::backend::ext::{VirtualMemory, virtual_memory};
use crate::backend::{Call, Gate, Place};
use crate::pool::address_map::{Layer, Listing};
use crate::pool::{Pool, Reservation};

/// A page of more than one granule is at most its offset, divided by this.
const PAGE_DIVISOR: usize = 8;

/// Dropped only once all work on it has finished.
pub(super) struct Mapping {
    pages: Pages,
    /// Present where a slice could point into it.
    listing: Option<Listing>,
    /// Counts the bytes that may be used. More are mapped only after a failure to unmap.
    reservation: Reservation,
}

struct Pages {
    gate: Arc<Gate>,
    start: Place,
    /// The reserved bytes.
    extent: usize,
    granule: usize,
    /// Where each page ends. The first starts at 0, and each other where the last ended.
    ends: Vec<usize>,
}

impl Mapping {
    /// Reserves addresses for `bytes`, or for all the device's memory if that is less.
    pub(super) fn new(gate: &Arc<Gate>, pool: &Pool, bytes: usize) -> Result<Self> {
        let granule = call(gate, Call::Query, |memory| memory.granule())?;
        let extent = bytes.clamp(1, gate.capabilities.total_memory).next_multiple_of(granule);
        let start = call(gate, Call::Create, |memory| memory.reserve(extent))
            .map_err(|error| error.context("reserving the addresses of a growable buffer"))?;
        let range = start.address()..start.address() + extent;
        let listing = gate
            .capabilities
            .device_memory_on_host
            .then(|| Listing::new(Layer::Block, range, MemoryType::Device));
        let pages = Pages { gate: Arc::clone(gate), start, extent, granule, ends: Vec::new() };
        Ok(Self { pages, listing, reservation: Reservation::empty(&pool.accounting) })
    }

    pub(super) fn start(&self) -> Place {
        self.pages.start
    }

    pub(super) fn extent(&self) -> usize {
        self.pages.extent
    }

    /// The bytes that may be used.
    pub(super) fn usable(&self) -> usize {
        self.reservation.reserved()
    }

    pub(super) fn set_live(&mut self, bytes: usize) {
        self.reservation.set_live(bytes);
    }

    /// Makes the first `bytes` usable, within the pool's limit.
    pub(super) fn grow(&mut self, pool: &Pool, bytes: usize) -> Result<()> {
        let (pages, usable) = (&mut self.pages, self.reservation.reserved());
        if bytes <= usable {
            return Ok(());
        }
        if bytes > pages.extent {
            return Err(pool.out_of_memory(bytes - usable));
        }
        let end = bytes.next_multiple_of(pages.granule);
        let ((), more) = pool.reserve_unpooled_idle(end - usable, &mut || {
            // SAFETY: nothing past the usable bytes has been given to any work.
            pages.map_to(end).inspect_err(|_| drop(unsafe { pages.unmap_from(usable) }))
        })?;
        self.reservation.absorb(more);
        Ok(())
    }

    /// Where the pages that hold any of the first `bytes` end.
    pub(super) fn kept_for(&self, bytes: usize) -> usize {
        let ends = &self.pages.ends;
        match ends.get(ends.partition_point(|&end| end < bytes)) {
            Some(&end) if bytes > 0 => end,
            _ => bytes,
        }
    }

    /// Gives back each page that holds none of the first `bytes`.
    ///
    /// # Safety
    /// All work on those pages has finished.
    pub(super) unsafe fn shrink(&mut self, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.pages.unmap_from(bytes) };
        self.reservation.shrink_to(self.pages.mapped());
        outcome
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let Pages { start, extent, .. } = self.pages;
        self.listing = None;
        // SAFETY: the allocation has waited. A failure leaks what is left.
        let _ = unsafe {
            self.pages.unmap_from(0).and_then(|()| {
                call(&self.pages.gate, Call::Release, |memory| memory.unreserve(start, extent))
            })
        };
    }
}

impl Pages {
    fn mapped(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// `end` is a whole number of granules within the range.
    fn map_to(&mut self, end: usize) -> Result<()> {
        while self.mapped() < end {
            let at = self.mapped();
            let bytes = largest_page(at, self.granule).min(end - at);
            // SAFETY: the range is whole granules of the range, past all that is mapped.
            call(&self.gate, Call::Allocate, |memory| unsafe {
                memory.map(self.start.at(at), bytes)
            })?;
            self.ends.push(at + bytes);
        }
        Ok(())
    }

    /// # Safety
    /// All work on the pages that start at or after `offset` has finished.
    unsafe fn unmap_from(&mut self, offset: usize) -> Result<()> {
        while let Some((&end, before)) = self.ends.split_last()
            && let at = before.last().copied().unwrap_or(0)
            && at >= offset
        {
            // SAFETY: this is one whole page, and the caller's promise.
            call(&self.gate, Call::Release, |memory| unsafe {
                memory.unmap(self.start.at(at), end - at)
            })?;
            self.ends.pop();
        }
        Ok(())
    }
}

fn call<R>(gate: &Gate, call: Call, f: impl FnOnce(&dyn VirtualMemory) -> Result<R>) -> Result<R> {
    gate.call(call, |backend| f(virtual_memory(backend)?))
}

/// The most bytes that a page at `offset` may have.
fn largest_page(offset: usize, granule: usize) -> usize {
    granule << (offset / granule / PAGE_DIVISOR).max(1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_few_and_never_more_than_an_eighth_of_what_precedes_them() {
        const GRANULE: usize = 2 << 20;
        let (mut at, mut pages) = (0, 0);
        while at < 1 << 30 {
            let bytes = largest_page(at, GRANULE);
            assert!(bytes.is_multiple_of(GRANULE) && bytes <= GRANULE.max(at / 8), "at {at}");
            (at, pages) = (at + bytes, pages + 1);
        }
        assert_eq!((at, pages), (1 << 30, 56));
    }
}
