//! The addresses of a pool, and the choice of where new pages go.
//!
//! All arenas share them, so that cached pages can pass from one to another with no driver call.
//! Addresses with no page behind them are *holes*. A new block goes where it needs the fewest new
//! pages: across the free ends of its arena's runs and the holes beside them. Failing that it starts
//! a run in the middle of the largest hole, which leaves both that run and the one before room to grow.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

/// Where a block is to lie.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Placement {
    pub(super) block: Range<usize>,
    /// The whole granules under it that must be mapped first.
    pub(super) holes: Vec<Range<usize>>,
}

impl Placement {
    pub(super) fn bytes_to_map(&self) -> usize {
        self.holes.iter().map(Range::len).sum()
    }

    /// The sizes of the pages for one of its holes. Those of more than a granule hold at most
    /// `largest` bytes, and lie wholly inside the block.
    pub(super) fn pages(&self, hole: &Range<usize>, largest: usize, granule: usize) -> Vec<usize> {
        let (mut pages, mut at) = (Vec::new(), hole.start);
        while at < hole.end {
            let inside = hole.end.min(self.block.end).saturating_sub(at).min(largest);
            pages.push((inside / granule).max(1) * granule);
            at += pages[pages.len() - 1];
        }
        pages
    }
}

#[derive(Debug)]
pub(super) struct Holes {
    granule: usize,
    /// The end of each, by its start. No two touch.
    ends: BTreeMap<usize, usize>,
}

impl Holes {
    pub(super) fn new(granule: usize) -> Self {
        Self { granule, ends: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, Range { mut start, end }: Range<usize>) {
        if let Some(below) = start.checked_sub(1).and_then(|address| self.around(address)) {
            start = below.start;
        }
        let end = self.ends.remove(&end).unwrap_or(end);
        self.ends.insert(start, end);
    }

    pub(super) fn around(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.ends.range(..=address).next_back()?;
        (end > address).then_some(start..end)
    }

    /// Places a block of `size` and takes its holes, which the caller must map or add again.
    /// `edges` are the free ends of the arena's runs, in order. With `aligned`, the block starts on a
    /// page of its own unless sharing one saves a page.
    pub(super) fn claim(
        &mut self,
        size: usize,
        edges: &[Range<usize>],
        aligned: bool,
    ) -> Option<Placement> {
        let granule = self.granule;
        // Among equals the first wins.
        let aligned = edges.iter().filter(|_| aligned);
        let aligned = aligned.map(|edge| edge.start.next_multiple_of(granule));
        let upward = edges.iter().map(|edge| edge.start);
        let downward = edges.iter().filter_map(|edge| edge.end.checked_sub(size));
        let starts = aligned.chain(upward).chain(downward.map(|at| at / granule * granule));
        let placement = starts
            .filter_map(|start| self.place(start..start + size, edges))
            .min_by_key(Placement::bytes_to_map)
            .or_else(|| {
                let (&start, &end) = self.ends.iter().max_by_key(|&(start, end)| end - start)?;
                let middle = start + (end - start).checked_sub(size)? / 2 / granule * granule;
                self.place(middle..middle + size, &[])
            })?;
        placement.holes.iter().for_each(|hole| self.remove(hole));
        Some(placement)
    }

    /// The placement at `block`, if that is all edges and holes, and not edges alone.
    fn place(&self, block: Range<usize>, edges: &[Range<usize>]) -> Option<Placement> {
        let (mut holes, mut at) = (Vec::new(), block.start);
        while at < block.end {
            let edge = edges.get(edges.partition_point(|edge| edge.end <= at));
            if let Some(edge) = edge.filter(|edge| edge.start <= at) {
                at = edge.end;
                continue;
            }
            let end = self.around(at)?.end.min(block.end.next_multiple_of(self.granule));
            holes.push(at / self.granule * self.granule..end);
            at = end;
        }
        (!holes.is_empty()).then_some(Placement { block, holes })
    }

    fn remove(&mut self, part: &Range<usize>) {
        let hole = self.around(part.start).expect("a placement's holes are listed");
        self.ends.remove(&hole.start);
        for rest in [hole.start..part.start, part.end..hole.end] {
            if !rest.is_empty() {
                self.ends.insert(rest.start, rest.end);
            }
        }
    }
}

#[cfg(test)]
#[allow(clippy::single_range_in_vec_init, reason = "these are lists of ranges")]
mod tests {
    use super::*;

    fn holes(ranges: &[Range<usize>]) -> Holes {
        let mut holes = Holes::new(10);
        ranges.iter().for_each(|range| holes.add(range.clone()));
        holes
    }

    #[test]
    fn a_block_goes_where_it_needs_the_fewest_new_pages() {
        let (edges, free) = ([100..100, 195..200, 220..300], [0..100, 200..220, 300..1000]);
        let across = holes(&free).claim(104, &edges, false).unwrap();
        assert_eq!(across, Placement { block: 195..299, holes: vec![200..220] });
        let upward = holes(&free).claim(85, &edges, false).unwrap();
        assert_eq!(upward, Placement { block: 220..305, holes: vec![300..310] });
        let downward = holes(&free[..2]).claim(85, &edges, false).unwrap();
        assert_eq!(downward, Placement { block: 210..295, holes: vec![210..220] });
    }

    #[test]
    fn a_new_run_leaves_room_on_both_sides_and_its_holes_join_up_again() {
        let mut free = holes(&[0..1000]);
        let placement = free.claim(95, &[], false).unwrap();
        assert_eq!(placement, Placement { block: 450..545, holes: vec![450..550] });
        assert_eq!(placement.pages(&(450..550), 40, 10), [40, 40, 10, 10]);
        assert_eq!(free.claim(451, &[], false), None);
        free.add(450..550);
        assert_eq!(free.around(0), Some(0..1000));
    }
}
