//! Allocating many blocks at once, as a checkpoint's tensors are.

#![forbid(unsafe_code)]

use super::sizing::{Class, Request};
use super::{Arena, Block, Pool};

/// Without pages, blocks share a slab until they add up to this: one that lives on keeps all of it.
const MAX_SHARED_SLAB: usize = 1 << 30;

impl Pool {
    /// Hands out a block for each size, none 0, with few driver calls. Neighbours are adjacent, but
    /// the very smallest lie together elsewhere. Returns `None` where they must be asked for singly.
    pub(crate) fn allocate_together(&self, arena: &Arena, sizes: &[usize]) -> Option<Vec<Block>> {
        if !self.sizing.splits || sizes.iter().any(|&bytes| bytes > self.sizing.max_block) {
            return None;
        }
        let rounded: Vec<usize> = sizes.iter().map(|&bytes| self.sizing.round(bytes)).collect();
        let total = rounded.iter().try_fold(0_usize, |sum, &size| sum.checked_add(size))?;
        let bound = self.sizing.set_apart_below(&rounded, total);
        let (apart, rest): (Vec<_>, Vec<_>) = (0..sizes.len()).partition(|&at| rounded[at] < bound);
        let most = if self.address_space_for(arena).is_some() { total } else { MAX_SHARED_SLAB };
        let mut sum = 0;
        let groups = rest.chunk_by(|&last, &next| {
            sum += rounded[last];
            sum = if sum + rounded[next] <= most { sum } else { 0 };
            sum > 0
        });

        let mut blocks: Vec<Option<Block>> = sizes.iter().map(|_| None).collect();
        for group in groups.chain((!apart.is_empty()).then_some(&apart[..])) {
            let parts: Vec<usize> = group.iter().map(|&at| rounded[at]).collect();
            let request = self.request(arena, parts.iter().sum());
            let request = match parts[0] < bound {
                true => Request { class: Class::Small, page: 0, ..request },
                false => self.sizing.for_batch(request),
            };
            let found = arena.lock().take(request);
            let Some(whole) = found.or_else(|| self.refill(arena, request, request.size).ok())
            else {
                for mut block in blocks.into_iter().flatten() {
                    self.release(arena, &block.lease, 0, &mut block.pending);
                }
                return None;
            };
            let divided =
                whole.lease.lender.as_deref().unwrap_or(arena).lock().divide(&whole, &parts);
            group.iter().zip(divided).for_each(|(&at, block)| blocks[at] = Some(block));
        }
        self.accounting.add_live(sizes.iter().sum());
        blocks.into_iter().collect()
    }
}
