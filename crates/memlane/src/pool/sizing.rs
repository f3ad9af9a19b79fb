//! How large blocks, pages and slabs are. `docs/pools.md` states the bounds that follow.
//!
//! Mapping a page costs about the same at any size, and pages of 2 MiB alone map more slowly than
//! PCIe fills them. But a page is only unmapped whole, so one live byte keeps all of it. Therefore only
//! large blocks get large pages, and each [`Class`] of block is cut from pages of its own.

#![forbid(unsafe_code)]

use super::tlsf::Fit;
use super::{Purpose, Upstream};
use crate::backend::ALIGNMENT;
use crate::os::HUGE_PAGE;

const MAX_USUAL_SLAB: usize = 256 << 20;
/// The driver holds other threads' launches up for as long as it takes to pin a slab.
const MAX_USUAL_PINNED_SLAB: usize = 32 << 20;
const MEDIUM_BLOCK: usize = 512 << 10;
const LARGE_BLOCK: usize = 16 << 20;
const HUGE_BLOCK: usize = 16 * LARGEST_PAGE;
pub(super) const LARGE_PAGE: usize = 32 << 20;
const LARGEST_PAGE: usize = 256 << 20;
/// A pool is near its limit with less room left than this, or than a quarter of the limit.
const MIN_HEADROOM: usize = 2 << 30;
/// Near the limit, only blocks of at least this size still get large pages.
const ALWAYS_LARGE_PAGES: usize = 8 * LARGE_PAGE;

/// Blocks of very different sizes are kept apart, so that small ones neither break up the free space
/// of large ones nor keep their pages mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Small,
    Medium,
    Large,
    Huge,
}

impl Class {
    pub(super) const ALL: [Self; 4] = [Self::Small, Self::Medium, Self::Large, Self::Huge];

    /// The most bytes in one of its pages, unless the device's granule is larger.
    pub(super) fn largest_page(self) -> usize {
        match self {
            Self::Small | Self::Medium => 0,
            Self::Large => LARGE_PAGE,
            Self::Huge => LARGEST_PAGE,
        }
    }
}

/// A block that is being looked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub(super) size: usize,
    pub(super) class: Class,
    pub(super) fit: Fit,
    /// Whether it may come with another stream's work, which its owner's stream then waits for.
    pub(super) may_wait: bool,
    /// The most bytes in a page that is mapped for it, unless the device's granule is larger.
    pub(super) page: usize,
}

impl Request {
    /// Whether it may be cut from an unused slab of `bytes`.
    pub(super) fn suits_slab(&self, bytes: usize) -> bool {
        (self.size..=if self.fit.exact { self.size } else { self.fit.max_slab }).contains(&bytes)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizing {
    /// Whether a slab can hold several blocks.
    pub(super) splits: bool,
    /// The size of the smallest page, where there are pages.
    pub(super) granule: Option<usize>,
    min_large_slab: usize,
    max_usual_slab: usize,
    /// The largest block or slab.
    pub(super) max_block: usize,
}

impl Sizing {
    pub(super) fn new(upstream: &Upstream, granule: Option<usize>) -> Self {
        let capabilities = &upstream.gate.capabilities;
        let on_device = upstream.purpose == Purpose::Device;
        Self {
            splits: capabilities.pointers || !on_device,
            granule,
            min_large_slab: if on_device { 16 << 20 } else { 4 << 20 },
            max_usual_slab: if on_device { MAX_USUAL_SLAB } else { MAX_USUAL_PINNED_SLAB },
            max_block: match on_device {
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
        aligned.next_multiple_of(step).min(self.max_block.max(aligned))
    }

    /// The request for one block of a rounded `size`, in a pool that has `reserved` of its `limit`.
    #[inline]
    pub(super) fn request(
        &self,
        size: usize,
        reserved: usize,
        limit: usize,
        has_pages: impl FnOnce() -> bool,
    ) -> Request {
        let class = match size {
            _ if size < MEDIUM_BLOCK => Class::Small,
            // In slabs there are no large pages to keep apart, and any block may fill another's end.
            _ if size < LARGE_BLOCK || !has_pages() => Class::Medium,
            _ if size < HUGE_BLOCK => Class::Large,
            _ => Class::Huge,
        };
        let tight = class >= Class::Large && self.is_near(reserved, limit);
        let max_slab = size.max(self.usual_slab(reserved)).saturating_mul(4);
        Request {
            size,
            class,
            fit: Fit { exact: !self.splits, max_slab, cuts_large_pages: !tight },
            may_wait: false,
            page: if tight && size < ALWAYS_LARGE_PAGES { 0 } else { class.largest_page() },
        }
    }

    /// Changes a request into one for many blocks that are filled at once, as a model's weights are.
    /// They take pages of about a sixteenth of their total.
    pub(super) fn for_batch(&self, mut request: Request) -> Request {
        if request.class >= Class::Large {
            request.page = (request.size / 16).clamp(LARGE_PAGE, LARGEST_PAGE);
            request.class = if request.page > LARGE_PAGE { Class::Huge } else { Class::Large };
        }
        request
    }

    /// The size below which the blocks of a batch are kept out of its large pages. A program often
    /// keeps only the smallest, such as norms and biases. Their pages map slowly, so they must be few.
    pub(super) fn set_apart_below(&self, sizes: &[usize], total: usize) -> usize {
        let bytes_below = |bound: usize| sizes.iter().filter(|&&size| size < bound).sum::<usize>();
        let bounds = (0..MEDIUM_BLOCK.ilog2()).map(|halvings| MEDIUM_BLOCK >> halvings);
        let mut bounds = bounds.take_while(|_| total >= LARGE_BLOCK);
        bounds.find(|&bound| bytes_below(bound) <= (total / 256).max(4 << 20)).unwrap_or(0)
    }

    #[inline]
    fn is_near(&self, reserved: usize, limit: usize) -> bool {
        let limit = limit.min(self.max_block);
        limit.saturating_sub(reserved) < MIN_HEADROOM.max(limit / 4)
    }

    /// Whether whole pages can fill `limit`, to within a sixteenth.
    pub(super) fn pages_suit(&self, limit: usize) -> bool {
        self.granule.is_some_and(|granule| limit % granule <= limit / 16)
    }

    /// Slabs grow with the pool, so that a large pool costs few driver calls and a small one
    /// little memory.
    #[inline]
    fn usual_slab(&self, reserved: usize) -> usize {
        (reserved / 16).min(self.max_usual_slab).max(self.min_large_slab)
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
        let slab = if size < MEDIUM_BLOCK {
            HUGE_PAGE
        } else {
            let each = if growing { size + (size / 16).min(MAX_USUAL_SLAB) } else { size };
            let usual = self.usual_slab(reserved).min(limit / 16);
            // A whole number of such blocks, so that equal requests leave nothing over.
            (each * (usual / each).max(1)).next_multiple_of(HUGE_PAGE)
        };
        slab.min(self.max_block).max(size)
    }
}
