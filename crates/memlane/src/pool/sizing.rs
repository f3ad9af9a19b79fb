//! How large blocks and slabs are. `docs/pools.md` states the bounds that follow.

#![forbid(unsafe_code)]

use super::arena::Class;
use super::tlsf::Fit;
use super::{Purpose, Upstream};
use crate::backend::ALIGNMENT;
use crate::os::HUGE_PAGE;

const MAX_USUAL_SLAB: usize = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizing {
    /// Whether a slab can hold several blocks.
    pub(super) splits: bool,
    min_large_slab: usize,
    pub(super) max_slab: usize,
}

impl Sizing {
    pub(super) fn new(upstream: &Upstream) -> Self {
        let capabilities = &upstream.gate.capabilities;
        let on_device = upstream.purpose == Purpose::Device;
        Self {
            splits: capabilities.pointers || !on_device,
            min_large_slab: if on_device { 16 << 20 } else { 4 << 20 },
            max_slab: match on_device {
                true => capabilities.max_block,
                false => crate::os::total_memory().min(capabilities.max_pinned_block),
            } / ALIGNMENT
                * ALIGNMENT,
        }
    }

    /// The size of the block for `bytes`, which is at most `isize::MAX`.
    #[inline]
    pub(super) fn round(&self, bytes: usize) -> usize {
        let aligned = bytes.next_multiple_of(ALIGNMENT);
        if self.splits {
            return aligned;
        }
        // Whole buffers are reused only at the same size, so there are few sizes: 16 per doubling.
        let step = 1 << aligned.ilog2().saturating_sub(4);
        aligned.next_multiple_of(step).min(self.max_slab.max(aligned))
    }

    /// Slabs grow with the pool, so that a large pool costs few driver calls and a small one
    /// little memory.
    #[inline]
    fn usual_slab(&self, reserved: usize) -> usize {
        (reserved / 16).clamp(self.min_large_slab, MAX_USUAL_SLAB)
    }

    #[inline]
    pub(super) fn snug_fit(&self, size: usize, reserved: usize) -> Fit {
        match self.splits {
            true => Fit::SlabUpTo(size.saturating_mul(4).max(4 * self.usual_slab(reserved))),
            false => Fit::Exact,
        }
    }

    pub(super) fn any_fit(&self) -> Fit {
        if self.splits { Fit::SlabUpTo(usize::MAX) } else { Fit::Exact }
    }

    /// The slab to ask for when no free block holds `size`. With `growing`, requests seem to be
    /// getting larger, so each gets room to spare.
    pub(super) fn slab_for(
        &self,
        size: usize,
        reserved: usize,
        limit: usize,
        growing: bool,
    ) -> usize {
        if !self.splits {
            return size;
        }
        let slab = match Class::of(size) {
            Class::Small => HUGE_PAGE,
            Class::Large => {
                let each = if growing { size + (size / 16).min(MAX_USUAL_SLAB) } else { size };
                let usual = self.usual_slab(reserved).min(limit / 16);
                // A whole number of such blocks, so that equal requests leave nothing over.
                (each * (usual / each).max(1)).next_multiple_of(HUGE_PAGE)
            }
        };
        slab.min(self.max_slab).max(size)
    }
}
