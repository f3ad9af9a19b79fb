//! Where the pages behind an allocator's addresses begin and end.
//!
//! Most pages are one granule, the least that the device maps, so only larger ones are listed.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

/// Mapped pages that lie side by side.
#[derive(Clone, Debug)]
pub(in crate::pool) struct Run {
    pub(in crate::pool) addresses: Range<usize>,
    /// The pages of more than one granule.
    pub(in crate::pool) large_pages: Vec<Range<usize>>,
}

impl Run {
    /// Pages of these sizes, side by side from `start`.
    pub(in crate::pool) fn of_pages(start: usize, sizes: &[usize], granule: usize) -> Self {
        let (mut large_pages, mut end) = (Vec::new(), start);
        for &size in sizes {
            large_pages.extend((size > granule).then_some(end..end + size));
            end += size;
        }
        Self { addresses: start..end, large_pages }
    }
}

#[derive(Debug)]
pub(super) struct PageTable {
    /// A power of two.
    granule: usize,
    /// The end of each large page, by its start.
    large: BTreeMap<usize, usize>,
}

impl PageTable {
    pub(super) fn new(granule: usize) -> Self {
        Self { granule, large: BTreeMap::new() }
    }

    /// The large page that a cut at `address` would divide.
    #[inline]
    fn around(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.large.range(..address).next_back()?;
        (end > address).then_some(start..end)
    }

    /// The first boundary between pages that is not below `address`.
    #[inline]
    pub(super) fn round_up(&self, address: usize) -> usize {
        let aligned = (address + self.granule - 1) & !(self.granule - 1);
        self.around(aligned).map_or(aligned, |page| page.end)
    }

    /// The pages that lie wholly in `range`. It is empty, or even reversed, if there are none.
    #[inline]
    pub(super) fn inside(&self, range: Range<usize>) -> Range<usize> {
        let mask = self.granule - 1;
        let (start, end) = ((range.start + mask) & !mask, range.end & !mask);
        if self.large.is_empty() || start >= end {
            return start..end;
        }
        self.without_cut_pages(start..end)
    }

    #[inline(never)]
    fn without_cut_pages(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        self.round_up(start)..self.around(end).map_or(end, |page| page.start)
    }

    /// The large page of which a block that ends at `end` would leave a granule or more unused.
    pub(super) fn cut_by(&self, end: usize) -> Option<Range<usize>> {
        self.around(end).filter(|page| page.end - end >= self.granule)
    }

    /// Whether `range` is a part of one page of the smallest size.
    pub(super) fn is_gap(&self, range: Range<usize>) -> bool {
        let page = range.start / self.granule * self.granule;
        let is_part = range.len() < self.granule && range.end <= page + self.granule;
        is_part && self.around(page + 1).is_none()
    }

    pub(super) fn largest_in(&self, range: Range<usize>) -> usize {
        self.large.range(range).map(|(start, end)| end - start).max().unwrap_or(self.granule)
    }

    pub(super) fn add(&mut self, large_pages: &[Range<usize>]) {
        self.large.extend(large_pages.iter().map(|page| (page.start, page.end)));
    }

    /// Divides `addresses` anew, into pages of at most `largest` bytes, and returns them.
    pub(super) fn redraw(&mut self, addresses: Range<usize>, largest: usize) -> Vec<Range<usize>> {
        let size = (largest / self.granule).max(1) * self.granule;
        let starts = addresses.clone().step_by(size);
        let pages: Vec<_> = starts.map(|start| start..addresses.end.min(start + size)).collect();
        self.remove(addresses);
        let large = pages.iter().filter(|page| page.len() > self.granule);
        self.large.extend(large.map(|page| (page.start, page.end)));
        pages
    }

    /// Forgets the pages at `addresses`, and describes them.
    pub(super) fn remove(&mut self, addresses: Range<usize>) -> Run {
        let large_pages: Vec<_> =
            self.large.range(addresses.clone()).map(|(&start, &end)| start..end).collect();
        for page in &large_pages {
            self.large.remove(&page.start);
        }
        Run { addresses, large_pages }
    }
}
