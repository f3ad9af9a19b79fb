//! A two-level segregated fit (TLSF) allocator, which cuts memory into blocks and joins them again.
//!
//! It handles offsets only, and calls no driver. Each block, free or handed out, is a node. The nodes
//! of a slab, or of a run of pages, tile it in address order, and two free nodes are never neighbours:
//! they are joined. All that it holds is mapped, so any free block can be used at once.
//!
//! It is used under a spin lock, so it never drops a stamp that may be the last of its timeline.

#![forbid(unsafe_code)]

mod extents;
mod free_lists;
mod nodes;
mod pages;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use super::upstream::Slab;
use crate::backend::{Place, Space};
use crate::order::Pending;
pub(super) use extents::{Cached, Extent, Memory};
use free_lists::{FreeLists, NONE, class_of};
use nodes::Node;
use pages::PageTable;
pub(super) use pages::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NodeId(u32);

/// Which free blocks, of those that are large enough, may serve a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    /// Only one of exactly the size.
    pub(super) exact: bool,
    /// No unused slab of more than this: one small block would keep all of it from being freed.
    pub(super) max_slab: usize,
    /// Whether the block may end inside an idle large page, and so keep the rest of that mapped.
    pub(super) cuts_large_pages: bool,
}

#[derive(Debug)]
pub(super) struct Tlsf {
    free_lists: FreeLists,
    nodes: Vec<Node>,
    spare_nodes: Vec<u32>,
    slabs: Vec<Slab>,
    spare_slabs: Vec<u32>,
    pages: PageTable,
    /// The markers at the ends of each run of pages, by address.
    run_starts: BTreeMap<usize, u32>,
    run_ends: BTreeMap<usize, u32>,
    /// The free nodes that hold a whole page or slab, each with the bytes of those.
    cached: Vec<(u32, usize)>,
    cached_bytes: usize,
}

impl Tlsf {
    /// `granule` is the size of the smallest page, a power of two.
    pub(super) fn new(granule: usize) -> Self {
        Self {
            free_lists: FreeLists::default(),
            nodes: Vec::new(),
            spare_nodes: Vec::new(),
            slabs: Vec::new(),
            spare_slabs: Vec::new(),
            pages: PageTable::new(granule),
            run_starts: BTreeMap::new(),
            run_ends: BTreeMap::new(),
            cached: Vec::new(),
            cached_bytes: 0,
        }
    }

    /// The bytes in pages and slabs that no handed-out block touches.
    #[inline]
    pub(super) fn cached_bytes(&self) -> usize {
        self.cached_bytes
    }

    #[inline]
    pub(super) fn range(&self, node: NodeId) -> Range<usize> {
        let node = &self.nodes[node.0 as usize];
        node.offset..node.offset + node.size
    }

    #[inline]
    pub(super) fn place(&self, node: NodeId) -> Place {
        let node = &self.nodes[node.0 as usize];
        match self.slabs.get(node.slab as usize) {
            Some(slab) => slab.place.at(node.offset),
            None => Place { handle: node.offset, ..Place::nowhere(Space::Device) },
        }
    }

    #[inline]
    pub(super) fn pending(&mut self, node: NodeId) -> &mut Pending {
        &mut self.node(node.0).pending
    }

    /// Whether a free block would hold seven eighths of `size`.
    pub(super) fn nearly_fits(&self, size: usize) -> bool {
        let id = self.free_lists.head_above(class_of(size - size / 8));
        id != NONE && self.nodes[id as usize].size < size
    }

    /// Whether a free block is only the rest of a page, and that of the smallest size.
    pub(super) fn is_gap(&self, free: NodeId) -> bool {
        self.nodes[free.0 as usize].slab == NONE && self.pages.is_gap(self.range(free))
    }

    /// The free block to cut `size` bytes from.
    #[inline(always)]
    pub(super) fn find(&self, size: usize, fit: Fit) -> Option<NodeId> {
        let id = self.search(size)?;
        let node = &self.nodes[id as usize];
        let refused = (fit.exact && node.size != size)
            || (node.is_whole_slab() && node.size > fit.max_slab)
            || (!fit.cuts_large_pages && self.idle_page_cut_by(id, size).is_some());
        (!refused).then_some(NodeId(id))
    }

    #[inline(always)]
    fn search(&self, size: usize) -> Option<u32> {
        let class = class_of(size);
        let mut id = self.free_lists.head(class);
        // Blocks of the request's own class may be a little too small, so a few are tried before
        // the next class, and the rest only if there is none.
        for tried in 0_usize.. {
            if id == NONE || tried == 4 {
                let larger = self.free_lists.head_above(class);
                if larger != NONE {
                    return Some(larger);
                }
            }
            let node = self.nodes.get(id as usize)?;
            if node.size >= size {
                break;
            }
            id = node.later;
        }
        Some(id)
    }

    /// The large page that the first `size` bytes of a free node would use only a part of, if it
    /// could be unmapped now.
    fn idle_page_cut_by(&self, id: u32, size: usize) -> Option<Range<usize>> {
        let node = &self.nodes[id as usize];
        let page = self.pages.cut_by(node.offset + size).filter(|_| node.slab == NONE)?;
        let is_free = node.offset <= page.start && page.end <= node.offset + node.size;
        (is_free && node.pending.is_only_on(0)).then_some(page)
    }

    /// Hands out a part of a free block, with all its stamps, and lists the rest again.
    #[inline(always)]
    pub(super) fn take_range(&mut self, NodeId(mut id): NodeId, range: Range<usize>) -> NodeId {
        self.unlist(id);
        let skipped = range.start - self.node(id).offset;
        if skipped > 0 {
            let lower = id;
            NodeId(id) = self.split(NodeId(lower), skipped);
            let unfinished = self.node(lower).pending.unfinished();
            self.node(id).pending = std::mem::replace(&mut self.node(lower).pending, unfinished);
            self.list(lower);
        }
        if self.node(id).size > range.len() {
            let NodeId(rest) = self.split(NodeId(id), range.len());
            if !self.node(id).pending.is_empty() {
                self.node(rest).pending = self.node(id).pending.unfinished();
            }
            self.list(rest);
        }
        NodeId(id)
    }

    /// Cuts a handed-out block after `size` bytes, and returns the upper part, handed out too.
    #[inline(always)]
    pub(super) fn split(&mut self, NodeId(id): NodeId, size: usize) -> NodeId {
        let &mut Node { offset, size: whole, slab, above, .. } = self.node(id);
        let rest = self.new_node(slab, offset + size, whole - size, id, above);
        let node = self.node(id);
        (node.size, node.above) = (size, rest);
        if above != NONE {
            self.node(above).below = rest;
        }
        NodeId(rest)
    }

    /// Takes a block back, with the work that [`Self::pending`] holds for it. Returns the free block
    /// that it is now part of.
    #[inline(always)]
    pub(super) fn put(&mut self, NodeId(mut id): NodeId) -> NodeId {
        let &mut Node { below, above, .. } = self.node(id);
        if above != NONE && self.node(above).free {
            self.unlist(above);
            self.join(id, above);
        }
        if below != NONE && self.node(below).free {
            self.unlist(below);
            self.join(below, id);
            id = below;
        }
        self.list(id);
        NodeId(id)
    }

    #[inline(always)]
    fn join(&mut self, lower: u32, upper: u32) {
        if !self.node(upper).pending.is_empty() {
            let mut pending = std::mem::take(&mut self.node(upper).pending);
            self.node(lower).pending.absorb(&mut pending);
        }
        let &mut Node { size, above, .. } = self.node(upper);
        let node = self.node(lower);
        node.size += size;
        node.above = above;
        if above != NONE {
            self.node(above).below = lower;
        }
        self.spare_nodes.push(upper);
    }
}
