//! Packs ranges of files into batches, so that small ranges share reads and copies.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::backend::ALIGNMENT;
use crate::os::PAGE;

/// The most targets in one batch, which bounds the time that submitting it takes.
const MAX_SEGMENTS: usize = 1024;

/// The bytes of a file that fill one target.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) file: usize,
    pub(super) direct: bool,
    pub(super) offset: u64,
    pub(super) bytes: usize,
}

/// One read into a slot.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Read {
    pub(super) file: usize,
    pub(super) offset: u64,
    /// The part of the slot that must be filled.
    pub(super) slot: Range<usize>,
    direct: bool,
}

impl Read {
    /// The part of the slot that may be filled: direct I/O goes on to the end of its last page.
    pub(super) fn room(&self) -> Range<usize> {
        self.slot.start..self.slot.end.next_multiple_of(if self.direct { PAGE } else { 1 })
    }
}

/// Bytes of a slot that go to one target.
#[derive(Debug)]
pub(super) struct Segment {
    pub(super) target: usize,
    /// Where in the target they go.
    pub(super) offset: usize,
    pub(super) slot: Range<usize>,
}

#[derive(Default)]
pub(super) struct Layout {
    pub(super) reads: Vec<Read>,
    /// The first read of each batch, then the number of reads.
    pub(super) starts: Vec<usize>,
    /// For each batch.
    pub(super) segments: Vec<Vec<Segment>>,
    pub(super) slot_bytes: usize,
}

impl Layout {
    /// Lays out one extent for each target. No read is longer than `chunk`, a multiple of a page.
    /// `batch_after` gives the size, in whole chunks, of the batch after so many bytes.
    pub(super) fn new(
        extents: impl Iterator<Item = Extent>,
        chunk: usize,
        batch_after: &dyn Fn(usize) -> usize,
    ) -> Self {
        let mut layout = Self::default();
        let (mut capacity, mut total) = (0, 0);
        for (target, extent) in extents.enumerate() {
            let mut done = 0;
            while done < extent.bytes {
                let rest = Extent { offset: extent.offset + done as u64, ..extent };
                let has_room =
                    layout.segments.last().is_some_and(|batch| batch.len() < MAX_SEGMENTS);
                let (at, extends) = layout
                    .next_place(rest)
                    .filter(|&(at, _)| has_room && at < capacity)
                    .unwrap_or_else(|| {
                        capacity = batch_after(total);
                        layout.starts.push(layout.reads.len());
                        layout.segments.push(Vec::new());
                        (lead(rest), false)
                    });
                let slot = at..capacity.min(at + (extent.bytes - done));
                layout.add_reads(rest, slot.clone(), extends, chunk);
                let bytes = slot.len();
                layout.segments[layout.starts.len() - 1].push(Segment {
                    target,
                    offset: done,
                    slot,
                });
                (done, total) = (done + bytes, total + bytes);
            }
        }
        layout.starts.push(layout.reads.len());
        layout.slot_bytes = layout.reads.iter().map(|read| read.room().end).max().unwrap_or(0);
        layout
    }

    /// Where in the last batch an extent would go, and whether the last read can go on into it.
    fn next_place(&self, extent: Extent) -> Option<(usize, bool)> {
        let last = self.reads.last()?;
        let follows =
            last.file == extent.file && last.offset + last.slot.len() as u64 == extent.offset;
        // Through the cache a read is cheaper than a copy, so the slot is laid out as device memory
        // is, which lets copies merge. With direct I/O it is the other way round.
        Some(if follows && (extent.direct || last.slot.end.is_multiple_of(ALIGNMENT)) {
            (last.slot.end, true)
        } else {
            (
                last.room().end.next_multiple_of(if extent.direct { PAGE } else { ALIGNMENT })
                    + lead(extent),
                false,
            )
        })
    }

    /// Adds the reads that fill `slot` from the extent's offset on, cut at multiples of `chunk`.
    fn add_reads(&mut self, extent: Extent, slot: Range<usize>, extends: bool, chunk: usize) {
        let Extent { file, direct, offset, .. } = extent;
        let mut at = if extends { slot.start } else { slot.start - lead(extent) };
        while at < slot.end {
            let end = slot.end.min((at + 1).next_multiple_of(chunk));
            match self.reads.last_mut() {
                Some(last) if extends && !at.is_multiple_of(chunk) => last.slot.end = end,
                _ => self.reads.push(Read {
                    file,
                    offset: offset + at as u64 - slot.start as u64,
                    slot: at..end,
                    direct,
                }),
            }
            at = end;
        }
    }
}

/// The bytes before an extent that direct I/O reads too, since it starts on a page.
fn lead(extent: Extent) -> usize {
    if extent.direct { (extent.offset % PAGE as u64) as usize } else { 0 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CHUNK: usize = 2 * PAGE;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_target_gets_its_own_bytes_and_reads_are_apart_and_aligned(
            ranges in prop::collection::vec((0_usize..3, prop::option::of(0_u64..50_000), 0_usize..40_000, 0_u32..10), 1..20),
        ) {
            let mut end = 0;
            let extents: Vec<Extent> = ranges.into_iter().map(|(file, start, bytes, shift)| {
                let extent = Extent { file, direct: file == 1, offset: start.unwrap_or(end), bytes: bytes >> shift };
                end = extent.offset + extent.bytes as u64;
                extent
            }).collect();
            let layout = Layout::new(extents.iter().copied(), CHUNK, &|done| CHUNK * (1 + done % 3));
            prop_assert!(layout.slot_bytes <= 3 * CHUNK);
            let mut loaded = vec![Vec::new(); extents.len()];
            for (reads, segments) in layout.starts.windows(2).zip(&layout.segments) {
                prop_assert!(reads[0] < reads[1]);
                let mut slot = vec![None; layout.slot_bytes];
                for read in &layout.reads[reads[0]..reads[1]] {
                    prop_assert!(read.room().len() <= CHUNK);
                    prop_assert!(!read.direct || (read.offset % PAGE as u64, read.slot.start % PAGE) == (0, 0));
                    for (at, from) in read.room().zip(read.offset..) {
                        prop_assert!(slot[at].replace((read.file, from)).is_none());
                    }
                }
                for segment in segments {
                    prop_assert_eq!(loaded[segment.target].len(), segment.offset);
                    loaded[segment.target].extend_from_slice(&slot[segment.slot.clone()]);
                }
            }
            for (extent, loaded) in extents.iter().zip(loaded) {
                prop_assert!((extent.offset..).take(extent.bytes).map(|at| Some((extent.file, at))).eq(loaded));
            }
        }
    }

    #[test]
    fn neighbouring_small_ranges_share_one_read() {
        let extents = (0..8).map(|index| Extent {
            file: 0,
            direct: false,
            offset: 100 + 512 * index,
            bytes: 512,
        });
        let layout = Layout::new(extents, CHUNK, &|_| CHUNK);
        assert_eq!(layout.reads, [Read { file: 0, offset: 100, slot: 0..4096, direct: false }]);
    }
}
