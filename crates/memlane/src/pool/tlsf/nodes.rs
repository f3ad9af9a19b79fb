//! The record of one block, and the lists that a free one is in.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::Tlsf;
use super::free_lists::{NONE, class_of};
use super::pages::PageTable;
use crate::order::Pending;

#[derive(Debug, Default)]
pub(super) struct Node {
    /// In its slab. In a run of pages, this is the address.
    pub(super) offset: usize,
    pub(super) size: usize,
    /// `NONE` in a run of pages.
    pub(super) slab: u32,
    /// The neighbours by address.
    pub(super) below: u32,
    pub(super) above: u32,
    /// The neighbours in the free list.
    pub(super) earlier: u32,
    pub(super) later: u32,
    /// Its index in [`Tlsf::cached`], if it is there.
    pub(super) cached: u32,
    /// Its size class, while it is free.
    class: u16,
    pub(super) free: bool,
    /// The work that earlier owners left. Its next owner takes it with [`Tlsf::pending`].
    pub(super) pending: Pending,
}

impl Node {
    #[inline]
    pub(super) fn is_whole_slab(&self) -> bool {
        self.below == NONE && self.above == NONE
    }

    /// The part of a free node that could go back to the driver.
    #[inline(always)]
    pub(super) fn cached_range(&self, pages: &PageTable) -> Range<usize> {
        match self.slab {
            NONE => pages.inside(self.offset..self.offset + self.size),
            _ if self.is_whole_slab() => 0..self.size,
            _ => 0..0,
        }
    }
}

impl Tlsf {
    #[inline]
    pub(super) fn node(&mut self, id: u32) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    #[inline(always)]
    pub(super) fn new_node(
        &mut self,
        slab: u32,
        offset: usize,
        size: usize,
        below: u32,
        above: u32,
    ) -> u32 {
        // A spare node is unlisted, and has no pending work.
        let id = self.spare_nodes.pop().unwrap_or_else(|| self.add_node());
        let node = self.node(id);
        (node.slab, node.offset, node.size, node.below, node.above) =
            (slab, offset, size, below, above);
        id
    }

    #[cold]
    fn add_node(&mut self) -> u32 {
        self.nodes.push(Node { cached: NONE, ..Node::default() });
        (self.nodes.len() - 1) as u32
    }

    #[inline(always)]
    pub(super) fn list(&mut self, id: u32) {
        let node = &mut self.nodes[id as usize];
        let (class, cached) = (class_of(node.size), node.cached_range(&self.pages).len());
        let later = self.free_lists.push(class, id);
        (node.free, node.class, node.earlier, node.later) = (true, class as u16, NONE, later);
        if cached > 0 {
            node.cached = self.cached.len() as u32;
            self.cached.push((id, cached));
            self.cached_bytes += cached;
        }
        if later != NONE {
            self.node(later).earlier = id;
        }
    }

    #[inline(always)]
    pub(super) fn unlist(&mut self, id: u32) {
        let node = self.node(id);
        let &mut Node { class, earlier, later, cached, .. } = node;
        (node.free, node.cached) = (false, NONE);
        if later != NONE {
            self.node(later).earlier = earlier;
        }
        match earlier {
            NONE => self.free_lists.pop(class.into(), later),
            _ => self.node(earlier).later = later,
        }
        if cached != NONE {
            self.cached_bytes -= self.cached.swap_remove(cached as usize).1;
            if let Some(&(moved, _)) = self.cached.get(cached as usize) {
                self.node(moved).cached = cached;
            }
        }
    }
}
