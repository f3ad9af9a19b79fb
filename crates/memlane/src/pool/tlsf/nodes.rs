//! The record of one block, and the lists that a free one is in.

#![forbid(unsafe_code)]

use std::ops::Range;

use super::Tlsf;
use super::free_lists::{NONE, class_of};
use crate::order::Pending;

#[derive(Debug)]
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
    pub(super) free: bool,
    /// The work that earlier owners left. Its next owner takes it with [`Tlsf::pending`].
    pub(super) pending: Pending,
}

impl Node {
    #[inline]
    pub(super) fn is_whole_slab(&self) -> bool {
        self.below == NONE && self.above == NONE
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
        if let Some(id) = self.spare_nodes.pop() {
            let node = self.node(id);
            (node.slab, node.offset, node.size, node.below, node.above) =
                (slab, offset, size, below, above);
            return id;
        }
        let (earlier, later, cached, pending) = (NONE, NONE, NONE, Pending::default());
        let free = false;
        self.nodes.push(Node {
            offset,
            size,
            slab,
            below,
            above,
            earlier,
            later,
            cached,
            free,
            pending,
        });
        (self.nodes.len() - 1) as u32
    }

    /// The part of a free node that could go back to the driver.
    #[inline(always)]
    pub(super) fn cached_range(&self, node: &Node) -> Range<usize> {
        match node.slab {
            NONE => self.pages.inside(node.offset..node.offset + node.size),
            _ if node.is_whole_slab() => 0..node.size,
            _ => 0..0,
        }
    }

    #[inline(always)]
    pub(super) fn list(&mut self, id: u32) {
        let class = class_of(self.node(id).size);
        let head = self.free_lists.head(class);
        let node = self.node(id);
        (node.free, node.earlier, node.later) = (true, NONE, head);
        if head != NONE {
            self.node(head).earlier = id;
        }
        self.free_lists.set_head(class, id);

        let cached = self.cached_range(&self.nodes[id as usize]).len();
        if cached > 0 {
            self.cached_bytes += cached;
            self.node(id).cached = self.cached.len() as u32;
            self.cached.push(id);
        }
    }

    #[inline(always)]
    pub(super) fn unlist(&mut self, id: u32) {
        let node = self.node(id);
        node.free = false;
        let &mut Node { size, earlier, later, cached, .. } = node;
        if later != NONE {
            self.node(later).earlier = earlier;
        }
        match earlier {
            NONE => self.free_lists.set_head(class_of(size), later),
            _ => self.node(earlier).later = later,
        }

        if cached != NONE {
            self.cached_bytes -= self.cached_range(&self.nodes[id as usize]).len();
            self.cached.swap_remove(cached as usize);
            if let Some(&moved) = self.cached.get(cached as usize) {
                self.node(moved).cached = cached;
            }
            self.node(id).cached = NONE;
        }
    }
}
