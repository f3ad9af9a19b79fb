//! How a staged transfer is cut into pieces, and how many threads move them.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::os::PAGE;
use crate::pool::Share;
use crate::stream::Stream;

/// No piece is planned smaller, since each costs a few calls to the driver.
pub(super) const LEAST_PIECE: usize = 64 << 10;
/// A transfer has about this many pieces, until they reach their largest size, so that every
/// thread gets some and the link starts early.
const PIECES: usize = 32;
/// Below this, waking another thread takes longer than it saves.
const LEAST_SHARED: usize = 512 << 10;
/// The slots that each thread alternates between.
pub(super) const SLOTS_PER_LANE: usize = 2;

pub(super) struct Plan<'a> {
    /// A power of two.
    pub(super) piece: usize,
    /// The most threads, each with its own slots.
    pub(super) lanes: usize,
    _share: Option<Share<'a>>,
}

impl<'a> Plan<'a> {
    /// A plan for `bytes`, within the part of the staging budget that the transfer is promised.
    pub(super) fn new(stream: &'a Stream, bytes: usize) -> Self {
        if bytes <= LEAST_PIECE {
            return Self { piece: LEAST_PIECE, lanes: 1, _share: None };
        }
        let shared = stream.shared();
        // An OpenCL call costs several times what a CUDA call does.
        let largest = if shared.driver.capabilities.addresses { 2 << 20 } else { 4 << 20 };
        let mut piece = (bytes / PIECES).next_power_of_two().clamp(2 * LEAST_PIECE, largest);
        let threads =
            if bytes < LEAST_SHARED { 1 } else { shared.workers.most().min(bytes.div_ceil(piece)) };
        let share = shared.slots.share(&stream.timeline(), threads * SLOTS_PER_LANE * piece);
        // Small pieces cost less than idle threads do, down to a point.
        while piece > LEAST_PIECE {
            let lanes = share.bytes / (SLOTS_PER_LANE * piece);
            if lanes >= threads.div_ceil(2) || (lanes >= 4 && piece <= 1 << 20) {
                break;
            }
            piece /= 2;
        }
        let lanes = (share.bytes / (SLOTS_PER_LANE * piece)).clamp(1, threads);
        Self { piece, lanes, _share: Some(share) }
    }
}

/// A range of bytes, cut into pieces.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    bytes: usize,
    piece: usize,
    /// How much shorter than the others the first piece is.
    skew: usize,
}

impl Pieces {
    /// Cuts `bytes` where the host's memory, which starts at `address`, has a multiple of `piece`.
    /// Two threads that fault in one huge page would otherwise each clear a page for it.
    pub(super) fn new(bytes: usize, piece: usize, address: usize) -> Self {
        let skew = if bytes > 4 * piece { address % piece / PAGE * PAGE } else { 0 };
        Self { bytes, piece, skew }
    }

    pub(super) fn count(self) -> usize {
        (self.bytes + self.skew).div_ceil(self.piece)
    }

    pub(super) fn largest(self) -> usize {
        self.piece.min(self.bytes)
    }

    pub(super) fn range(self, index: usize) -> Range<usize> {
        (index * self.piece).saturating_sub(self.skew)
            ..((index + 1) * self.piece - self.skew).min(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_tile_the_range_and_none_is_empty() {
        for bytes in [1, LEAST_PIECE, 5 * LEAST_PIECE, 9 * LEAST_PIECE + 1] {
            for address in [0, 16, PAGE + 16, LEAST_PIECE - 1] {
                let pieces = Pieces::new(bytes, LEAST_PIECE, address);
                let end =
                    (0..pieces.count()).map(|index| pieces.range(index)).fold(0, |end, range| {
                        assert_eq!(range.start, end);
                        assert!((1..=pieces.largest()).contains(&range.len()));
                        range.end
                    });
                assert_eq!(end, bytes);
            }
        }
    }
}
