//! Packs ranges of files into slot-sized pieces, so that small ranges share reads and copies.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::backend::ALIGNMENT;
use crate::os::PAGE;

/// The most targets in one piece, which bounds the time that its thread holds the others up.
const MOST_SEGMENTS: usize = 256;

/// One read into a slot.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Read {
    pub(super) file: usize,
    pub(super) offset: u64,
    /// The part of the slot that must be filled. Direct I/O goes on to the end of its last page.
    pub(super) slot: Range<usize>,
}

/// Bytes of a slot that go to one target.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub(super) target: usize,
    /// Where in the target they go.
    pub(super) offset: usize,
    pub(super) slot: Range<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Piece {
    pub(super) reads: Vec<Read>,
    pub(super) segments: Vec<Segment>,
}

pub(super) struct Layout {
    /// A multiple of a page, and at least two.
    slot_bytes: usize,
    pub(super) pieces: Vec<Piece>,
}

impl Layout {
    pub(super) fn new(slot_bytes: usize) -> Self {
        Self { slot_bytes, pieces: Vec::new() }
    }

    /// The most of a slot that any piece uses.
    pub(super) fn largest(&self) -> usize {
        let ends =
            self.pieces.iter().filter_map(|piece| piece.reads.last()).map(|read| read.slot.end);
        ends.max().unwrap_or(0).next_multiple_of(PAGE)
    }

    /// Adds the `bytes` from `start` on in a file, which fill `target`.
    pub(super) fn add(
        &mut self,
        target: usize,
        file: usize,
        direct: bool,
        start: u64,
        bytes: usize,
    ) {
        let mut done = 0;
        while done < bytes {
            let offset = start + done as u64;
            let lead = if direct { (offset % PAGE as u64) as usize } else { 0 };
            let last = self.pieces.last().filter(|piece| piece.segments.len() < MOST_SEGMENTS);
            let last = last.and_then(|piece| piece.reads.last());
            let end = last.map_or(self.slot_bytes, |read| read.slot.end);
            let follows = last.is_some_and(|read| {
                read.file == file && read.offset + read.slot.len() as u64 == offset
            });
            // Through the cache a read is cheaper than a copy, so the slot is laid out as device
            // memory is, which lets copies merge. With direct I/O it is the other way round.
            let extends = follows && (direct || end.is_multiple_of(ALIGNMENT));
            let at = match (extends, direct) {
                (true, _) => end,
                (false, true) => end.next_multiple_of(PAGE) + lead,
                (false, false) => end.next_multiple_of(ALIGNMENT),
            };
            let (extends, at) = if at < self.slot_bytes {
                (extends, at)
            } else {
                self.pieces.push(Piece::default());
                (false, lead)
            };
            let slot = at..self.slot_bytes.min(at + (bytes - done));
            let piece = self.pieces.last_mut().expect("a piece with room, or a new one");
            match piece.reads.last_mut() {
                Some(read) if extends => read.slot.end = slot.end,
                _ => piece.reads.push(Read {
                    file,
                    offset: offset - lead as u64,
                    slot: at - lead..slot.end,
                }),
            }
            piece.segments.push(Segment { target, offset: done, slot: slot.clone() });
            done += slot.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SLOT: usize = 4 * PAGE;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_target_gets_its_own_bytes_and_direct_reads_are_aligned(
            ranges in prop::collection::vec((0_usize..3, prop::option::of(0_u64..50_000), 0_usize..40_000, 0_u32..10), 1..20),
        ) {
            let is_direct = |file: usize| file == 1;
            let (mut layout, mut expected, mut end) = (Layout::new(SLOT), Vec::new(), 0);
            for (target, (file, start, bytes, shift)) in ranges.into_iter().enumerate() {
                let (start, bytes) = (start.unwrap_or(end), bytes >> shift);
                end = start + bytes as u64;
                layout.add(target, file, is_direct(file), start, bytes);
                expected.push((start..end).map(|at| (file, at)).collect::<Vec<_>>());
            }
            let mut loaded = vec![Vec::new(); expected.len()];
            for piece in &layout.pieces {
                let mut slot = vec![(9, 0); layout.largest()];
                for read in &piece.reads {
                    let mut end = read.slot.end;
                    if is_direct(read.file) {
                        prop_assert_eq!((read.offset % PAGE as u64, read.slot.start % PAGE), (0, 0));
                        end = end.next_multiple_of(PAGE);
                    }
                    (read.slot.start..end).zip(read.offset..).for_each(|(at, from)| slot[at] = (read.file, from));
                }
                for segment in &piece.segments {
                    prop_assert_eq!(loaded[segment.target].len(), segment.offset);
                    loaded[segment.target].extend_from_slice(&slot[segment.slot.clone()]);
                }
            }
            prop_assert!(layout.largest() <= SLOT);
            prop_assert!(loaded == expected);
        }
    }

    #[test]
    fn neighbouring_small_ranges_share_one_read() {
        let mut layout = Layout::new(SLOT);
        (0..8).for_each(|index| layout.add(index, 0, false, 100 + 512 * index as u64, 512));
        assert_eq!(layout.pieces.len(), 1);
        assert_eq!(layout.pieces[0].reads, [Read { file: 0, offset: 100, slot: 0..4096 }]);
    }
}
