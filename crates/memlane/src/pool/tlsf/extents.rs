//! Adding memory to an allocator, and taking what it caches out again.
//!
//! A slab comes and goes whole. Pages come and go in any number: a new run joins the runs beside it,
//! and removing pages from the middle of a run leaves two. Each run has an empty *marker* node at both
//! ends, which is never free and never changes its id, so that a run's ends can be found by address
//! with no cost to allocating and dropping.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::{NONE, NodeId, Run, Tlsf};
use crate::order::Pending;
use crate::pool::upstream::Slab;

/// Memory that can be given back to the driver in one call.
#[derive(Debug)]
pub(in crate::pool) enum Memory {
    Slab(Slab),
    Pages(Run),
}

/// Memory that is in no allocator, and the work that may still use it.
#[derive(Debug)]
pub(in crate::pool) struct Extent {
    pub(in crate::pool) memory: Memory,
    pub(in crate::pool) pending: Pending,
}

impl Extent {
    /// Memory that the driver has just supplied.
    pub(in crate::pool) fn new(memory: Memory) -> Self {
        Self { memory, pending: Pending::default() }
    }

    pub(in crate::pool) fn bytes(&self) -> usize {
        match &self.memory {
            Memory::Slab(slab) => slab.bytes,
            Memory::Pages(run) => run.addresses.len(),
        }
    }
}

/// An unused slab, or the whole pages of one free block.
pub(in crate::pool) struct Cached<'a> {
    tlsf: &'a Tlsf,
    pub(in crate::pool) node: NodeId,
    /// Addresses of pages, or all the offsets of a slab.
    pub(in crate::pool) range: Range<usize>,
    pub(in crate::pool) is_slab: bool,
    pub(in crate::pool) pending: &'a Pending,
}

impl Cached<'_> {
    pub(in crate::pool) fn largest_page(&self) -> usize {
        self.tlsf.pages.largest_in(self.range.clone())
    }
}

impl Tlsf {
    pub(in crate::pool) fn is_empty(&self) -> bool {
        self.run_starts.is_empty() && self.slabs.len() == self.spare_slabs.len()
    }

    /// Adds free memory, and returns the free block that it is now part of.
    pub(in crate::pool) fn insert(&mut self, Extent { memory, pending }: Extent) -> NodeId {
        let id = match memory {
            Memory::Slab(slab) => {
                let index = self.spare_slabs.pop().unwrap_or(self.slabs.len() as u32);
                match self.slabs.get_mut(index as usize) {
                    Some(spare) => *spare = slab,
                    None => self.slabs.push(slab),
                }
                self.new_node(index, 0, slab.bytes, NONE, NONE)
            }
            Memory::Pages(run) => {
                self.pages.add(&run.large_pages);
                self.link_run(run.addresses)
            }
        };
        self.node(id).pending = pending;
        self.put(NodeId(id))
    }

    /// Makes a handed-out node for new pages, in one chain with the runs that they touch.
    fn link_run(&mut self, Range { start, end }: Range<usize>) -> u32 {
        let below = match self.run_ends.remove(&start) {
            Some(marker) => {
                self.spare_nodes.push(marker);
                self.node(marker).below
            }
            None => self.mark_start(start, NONE),
        };
        let above = match self.run_starts.remove(&end) {
            Some(marker) => {
                self.spare_nodes.push(marker);
                self.node(marker).above
            }
            None => self.mark_end(end, NONE),
        };
        let id = self.new_node(NONE, start, end - start, below, above);
        self.node(below).above = id;
        self.node(above).below = id;
        id
    }

    fn mark_start(&mut self, address: usize, above: u32) -> u32 {
        let marker = self.new_node(NONE, address, 0, NONE, above);
        self.run_starts.insert(address, marker);
        marker
    }

    fn mark_end(&mut self, address: usize, below: u32) -> u32 {
        let marker = self.new_node(NONE, address, 0, below, NONE);
        self.run_ends.insert(address, marker);
        marker
    }

    /// How many free blocks hold cached memory.
    pub(in crate::pool) fn cached_count(&self) -> usize {
        self.cached.len()
    }

    /// One of those. Removing it moves none that has a lower index, and the latest tend to be last.
    pub(in crate::pool) fn cached(&self, index: usize) -> Cached<'_> {
        #[cfg(feature = "unstable-testing")]
        crate::testing::count_pool_step();
        let (id, _) = self.cached[index];
        let node = &self.nodes[id as usize];
        let (range, is_slab) = (node.cached_range(&self.pages), node.slab != NONE);
        Cached { tlsf: self, node: NodeId(id), range, is_slab, pending: &node.pending }
    }

    /// Takes the cached memory out of a free block: its slab, or its first pages, as few as hold
    /// `bytes`.
    pub(in crate::pool) fn remove(&mut self, NodeId(id): NodeId, bytes: usize) -> Extent {
        let range = self.nodes[id as usize].cached_range(&self.pages);
        let slab = self.node(id).slab;
        if slab == NONE {
            let end = self.pages.round_up(range.start + bytes.min(range.len()));
            return self.remove_pages(id, range.start..end);
        }
        self.unlist(id);
        self.spare_nodes.push(id);
        self.spare_slabs.push(slab);
        let pending = std::mem::take(&mut self.node(id).pending);
        Extent { memory: Memory::Slab(self.slabs[slab as usize]), pending }
    }

    /// Takes out the idle large page that the next block of `size` would use only a part of.
    pub(in crate::pool) fn remove_cut_page(&mut self, size: usize) -> Option<Extent> {
        let id = self.search(size)?;
        let page = self.idle_page_cut_by(id, size)?;
        Some(self.remove_pages(id, page))
    }

    fn remove_pages(&mut self, free: u32, pages: Range<usize>) -> Extent {
        let NodeId(id) = self.take_range(NodeId(free), pages.clone());
        let node = self.node(id);
        let (below, above, pending) = (node.below, node.above, std::mem::take(&mut node.pending));
        self.spare_nodes.push(id);
        match self.run_starts.remove(&pages.start) {
            Some(marker) => self.spare_nodes.push(marker),
            None => self.node(below).above = self.mark_end(pages.start, below),
        }
        match self.run_ends.remove(&pages.end) {
            Some(marker) => self.spare_nodes.push(marker),
            None => self.node(above).below = self.mark_start(pages.end, above),
        }
        Extent { memory: Memory::Pages(self.pages.remove(pages)), pending }
    }

    /// The addresses of each run.
    pub(in crate::pool) fn runs(&self) -> Vec<Range<usize>> {
        self.run_starts.keys().zip(self.run_ends.keys()).map(|(&start, &end)| start..end).collect()
    }

    /// The work on all free blocks.
    pub(in crate::pool) fn unfinished_work(&self) -> Pending {
        let mut all = Pending::default();
        self.nodes.iter().for_each(|node| all.absorb(&mut node.pending.unfinished()));
        all
    }

    /// Divides whole pages of one run anew, into pages of at most `largest` bytes, and returns those.
    pub(in crate::pool) fn redraw_pages(
        &mut self,
        addresses: Range<usize>,
        largest: usize,
    ) -> Vec<Range<usize>> {
        let first = self.run_starts.range(..=addresses.start).next_back().map(|(_, &id)| id);
        let above = |&id: &u32| Some(self.nodes[id as usize].above).filter(|&id| id != NONE);
        let free: Vec<_> = std::iter::successors(first, above)
            .filter(|&id| self.nodes[id as usize].free)
            .collect();
        // What a free block caches depends on the pages.
        free.iter().for_each(|&id| self.unlist(id));
        let pages = self.pages.redraw(addresses, largest);
        free.iter().for_each(|&id| self.list(id));
        pages
    }

    /// The free blocks at the ends of runs, each once.
    pub(in crate::pool) fn free_edge_nodes(&self) -> Vec<NodeId> {
        let node = |id: &u32| &self.nodes[*id as usize];
        let markers = self.run_starts.values().zip(self.run_ends.values());
        let ends = markers.flat_map(|(first, last)| [node(first).above, node(last).below]);
        let mut free: Vec<_> = ends.filter(|id| node(id).free).map(NodeId).collect();
        free.dedup();
        free
    }

    /// The free addresses at both ends of each run, in order. Where there are none, the range is
    /// empty. These are what new pages can add to.
    pub(in crate::pool) fn edges(&self) -> Vec<Range<usize>> {
        let edge = |address: usize, id: u32| match &self.nodes[id as usize] {
            node if node.free => node.offset..node.offset + node.size,
            _ => address..address,
        };
        let mut edges = Vec::with_capacity(2 * self.run_starts.len());
        for ((&start, &first), (&end, &last)) in self.run_starts.iter().zip(&self.run_ends) {
            edges.push(edge(start, self.nodes[first as usize].above));
            edges.push(edge(end, self.nodes[last as usize].below));
        }
        edges.dedup();
        edges
    }
}
