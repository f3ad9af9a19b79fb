//! A reserved range of addresses, and the pages of memory behind its start.
//!
//! Each page costs driver calls, and can only be unmapped whole. So a page is at most an eighth
//! of what lies before it: a GiB takes 56 pages, not 512, and a shrink strands at most an eighth.

use std::sync::Arc;

use memlane_core::Result;

use crate::backend::{Gate, Place};
use crate::pool::virtual_memory::{self, AddressRange};
use crate::pool::{Pool, Reservation};

/// A page of more than one granule is at most its offset, divided by this.
const PAGE_DIVISOR: usize = 8;

/// Dropped only once all work on it has finished.
pub(super) struct Mapping {
    pages: Pages,
    /// Counts the bytes that may be used. More are mapped only after a failure to unmap.
    reservation: Reservation,
}

struct Pages {
    gate: Arc<Gate>,
    range: AddressRange,
    granule: usize,
    /// Where each page ends. The first starts at 0, and each other where the last ended.
    ends: Vec<usize>,
}

impl Mapping {
    /// Reserves addresses for `bytes`, or for all the device's memory if that is less.
    pub(super) fn new(gate: &Arc<Gate>, pool: &Pool, bytes: usize) -> Result<Self> {
        let granule = virtual_memory::granule(gate)?;
        let extent = bytes.clamp(1, gate.capabilities.total_memory).next_multiple_of(granule);
        let range = AddressRange::reserve(gate, extent)
            .map_err(|error| error.context("reserving the addresses of a growable buffer"))?;
        let pages = Pages { gate: Arc::clone(gate), range, granule, ends: Vec::new() };
        Ok(Self { pages, reservation: Reservation::empty(&pool.accounting) })
    }

    pub(super) fn start(&self) -> Place {
        self.pages.range.start
    }

    pub(super) fn extent(&self) -> usize {
        self.pages.range.bytes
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
        if bytes > pages.range.bytes {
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
        // SAFETY: the allocation has waited. A failure leaks what is left.
        let _ = unsafe { self.pages.unmap_from(0).and_then(|()| self.pages.range.release()) };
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
            unsafe {
                virtual_memory::map(&self.gate, self.range.start.at(at).address(), &[bytes])
            }?;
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
            let start = self.range.start.address();
            // SAFETY: this is one whole page, and the caller's promise.
            unsafe { virtual_memory::unmap(&self.gate, start + at..start + end) }?;
            self.ends.pop();
        }
        Ok(())
    }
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
