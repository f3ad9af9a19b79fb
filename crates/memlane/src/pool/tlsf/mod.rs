//! A two-level segregated fit (TLSF) allocator, which cuts slabs into blocks and joins them again.
//!
//! It handles offsets only, and calls no driver. Each block, free or handed out, is a node. The nodes
//! of a slab tile it in address order, and two free nodes are never neighbours: they are joined.

#![forbid(unsafe_code)]

mod free_lists;

use super::upstream::Slab;
use crate::backend::Place;
use crate::order::Pending;
use free_lists::{FreeLists, NONE, class_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NodeId(u32);

/// Which free blocks may serve a request.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fit {
    /// Only one of exactly the size.
    Exact,
    /// Any that is large enough, but no unused slab of more than this many bytes: one small block
    /// would keep all of it from being freed.
    SlabUpTo(usize),
}

impl Fit {
    /// Whether a block may be cut from an unused slab of `bytes`.
    #[inline]
    pub(super) fn allows_slab(self, bytes: usize) -> bool {
        !matches!(self, Self::SlabUpTo(most) if bytes > most)
    }
}

#[derive(Debug)]
struct Node {
    offset: usize,
    size: usize,
    slab: u32,
    /// The neighbours in the slab.
    below: u32,
    above: u32,
    /// The neighbours in the free list.
    earlier: u32,
    later: u32,
    free: bool,
    /// The work that earlier owners left. Its next owner takes it with [`Tlsf::pending`].
    pending: Pending,
}

impl Node {
    fn is_whole_slab(&self) -> bool {
        self.below == NONE && self.above == NONE
    }
}

#[derive(Debug, Default)]
pub(super) struct Tlsf {
    free_lists: FreeLists,
    nodes: Vec<Node>,
    spare_nodes: Vec<u32>,
    /// Each slab, and its lowest node, which lives as long as the slab.
    slabs: Vec<Option<(Slab, u32)>>,
    unused_bytes: usize,
}

impl Tlsf {
    pub(super) fn is_empty(&self) -> bool {
        self.slabs.iter().all(Option::is_none)
    }

    /// The bytes in slabs with no block handed out.
    pub(super) fn unused_bytes(&self) -> usize {
        self.unused_bytes
    }

    #[inline]
    pub(super) fn size(&self, node: NodeId) -> usize {
        self.nodes[node.0 as usize].size
    }

    #[inline]
    pub(super) fn place(&self, node: NodeId) -> Place {
        let node = &self.nodes[node.0 as usize];
        let (slab, _) = self.slabs[node.slab as usize].as_ref().expect("a node's slab is listed");
        slab.place.at(node.offset)
    }

    #[inline]
    pub(super) fn pending(&mut self, node: NodeId) -> &mut Pending {
        &mut self.node(node.0).pending
    }

    /// Adds a slab and hands out its first `size` bytes.
    pub(super) fn add_slab(&mut self, slab: Slab, pending: Pending, size: usize) -> NodeId {
        let index = self.slabs.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slabs.push(None);
            self.slabs.len() - 1
        });
        let id = self.new_node(index as u32, 0, slab.bytes, NONE, NONE);
        self.node(id).pending = pending;
        self.slabs[index] = Some((slab, id));
        self.hand_out(id, size)
    }

    /// Removes each unused slab that `pick` accepts, given its size and unfinished work.
    pub(super) fn remove_unused(
        &mut self,
        pick: &mut dyn FnMut(usize, &mut Pending) -> bool,
        removed: &mut Vec<(Slab, Pending)>,
    ) {
        for index in 0..self.slabs.len() {
            let Some((slab, id)) = self.slabs[index] else { continue };
            let node = self.node(id);
            if node.free && node.is_whole_slab() && pick(node.size, &mut node.pending) {
                removed.push((slab, std::mem::take(&mut node.pending)));
                self.unlist(id);
                self.spare_nodes.push(id);
                self.slabs[index] = None;
                self.unused_bytes -= slab.bytes;
            }
        }
    }

    /// Whether a free block would hold seven eighths of `size`.
    pub(super) fn nearly_fits(&self, size: usize) -> bool {
        let id = self.free_lists.head_above(class_of(size - size / 8));
        id != NONE && self.nodes[id as usize].size < size
    }

    #[inline]
    pub(super) fn take(&mut self, size: usize, fit: Fit) -> Option<NodeId> {
        let id = self.find(size)?;
        let node = self.node(id);
        let (found, whole) = (node.size, node.is_whole_slab());
        if (matches!(fit, Fit::Exact) && found != size) || (whole && !fit.allows_slab(found)) {
            return None;
        }
        if whole {
            self.unused_bytes -= found;
        }
        self.unlist(id);
        Some(self.hand_out(id, size))
    }

    #[inline]
    fn find(&self, size: usize) -> Option<u32> {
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

    /// Cuts an unlisted node down to `size`, and lists the rest.
    #[inline]
    fn hand_out(&mut self, id: u32, size: usize) -> NodeId {
        let node = self.node(id);
        node.pending.prune();
        if node.size > size {
            let rest = self.split(NodeId(id), size).0;
            if !self.node(id).pending.is_empty() {
                self.node(rest).pending = self.node(id).pending.clone();
            }
            self.list(rest);
        }
        NodeId(id)
    }

    /// Cuts a handed-out block after `size` bytes, and returns the upper part, handed out too.
    #[inline]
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

    /// The size of a block's slab if no other block of it is handed out, and else 0.
    #[inline]
    pub(super) fn slab_held_only_by(&self, NodeId(id): NodeId) -> usize {
        let node = &self.nodes[id as usize];
        let beside = |id: u32, next: fn(&Node) -> u32| match self.nodes.get(id as usize) {
            Some(other) => (other.free && next(other) == NONE).then_some(other.size),
            None => Some(0),
        };
        let below = beside(node.below, |other| other.below);
        let rest = below.and_then(|below| Some(below + beside(node.above, |other| other.above)?));
        rest.map_or(0, |rest| rest + node.size)
    }

    /// Takes a block back, with the work that [`Self::pending`] holds for it.
    #[inline]
    pub(super) fn put(&mut self, NodeId(mut id): NodeId) {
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
        let node = self.node(id);
        let (size, whole) = (node.size, node.is_whole_slab());
        if whole {
            self.unused_bytes += size;
        }
        self.list(id);
    }

    #[inline]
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

    #[inline]
    fn node(&mut self, id: u32) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    #[inline]
    fn new_node(&mut self, slab: u32, offset: usize, size: usize, below: u32, above: u32) -> u32 {
        // A spare node is unlisted, and has no pending work.
        if let Some(id) = self.spare_nodes.pop() {
            let node = self.node(id);
            (node.slab, node.offset, node.size, node.below, node.above) =
                (slab, offset, size, below, above);
            return id;
        }
        let pending = Pending::default();
        self.nodes.push(Node {
            offset,
            size,
            slab,
            below,
            above,
            earlier: NONE,
            later: NONE,
            free: false,
            pending,
        });
        (self.nodes.len() - 1) as u32
    }

    #[inline]
    fn list(&mut self, id: u32) {
        let class = class_of(self.node(id).size);
        let head = self.free_lists.head(class);
        let node = self.node(id);
        (node.free, node.earlier, node.later) = (true, NONE, head);
        if head != NONE {
            self.node(head).earlier = id;
        }
        self.free_lists.set_head(class, id);
    }

    #[inline]
    fn unlist(&mut self, id: u32) {
        let node = self.node(id);
        node.free = false;
        let &mut Node { size, earlier, later, .. } = node;
        if later != NONE {
            self.node(later).earlier = earlier;
        }
        match earlier {
            NONE => self.free_lists.set_head(class_of(size), later),
            _ => self.node(earlier).later = later,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::backend::{ALIGNMENT, Space};

    const SLAB: usize = 1000 * ALIGNMENT;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn live_blocks_never_overlap_and_every_slab_joins_up_again(
            steps in prop::collection::vec((1_usize..=1000, any::<prop::sample::Index>(), 0_u32..5), 1..300),
        ) {
            let mut tlsf = Tlsf::default();
            let (mut live, mut slabs) = (Vec::new(), 0);
            for (units, victim, action) in steps {
                if action < 2 && !live.is_empty() {
                    let (node, _, _) = live.swap_remove(victim.index(live.len()));
                    tlsf.put(node);
                    continue;
                }
                let size = (units >> (2 * action)).max(1) * ALIGNMENT;
                let node = tlsf.take(size, Fit::SlabUpTo(SLAB)).unwrap_or_else(|| {
                    assert!(tlsf.nodes.iter().all(|node| !node.free || node.size < size));
                    slabs += 1;
                    let place = Place { handle: slabs * SLAB, ..Place::nowhere(Space::Device) };
                    tlsf.add_slab(Slab { place, bytes: SLAB, registered: false }, Pending::default(), size)
                });
                let place = tlsf.place(node);
                prop_assert!(place.offset + size <= SLAB);
                let start = place.address();
                prop_assert!(live.iter().all(|&(_, other, end)| end <= start || start + size <= other));
                live.push((node, start, start + size));
            }
            for (node, _, _) in live {
                tlsf.put(node);
            }
            prop_assert_eq!(tlsf.unused_bytes(), slabs * SLAB);
            tlsf.remove_unused(&mut |_, _| true, &mut Vec::new());
            prop_assert!(tlsf.is_empty());
        }
    }
}
