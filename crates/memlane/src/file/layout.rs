//! Packs a load's items into batches, so that small ones share reads and copies.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::backend::ALIGNMENT;
use crate::os::PAGE;

/// The most targets in one batch, which bounds the time that submitting it takes.
const MAX_SEGMENTS: usize = 1024;
/// An item this large starts aligned in its slot, even if that costs a read and a copy of its own.
const MIN_ALIGNED: usize = 64 << 10;

/// What may happen to the bytes between the end of a target and the next multiple of [`ALIGNMENT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Padding {
    /// They may be anyone's, so only targets that touch share a copy.
    Kept,
    /// Each target is all of a new block from the pool, which owns them and shows them to nobody. A
    /// copy may run through them into the next target, so thousands of odd sizes cost one call.
    Owned,
}

impl Padding {
    /// How far a copy may write, once it has written a target up to `end`.
    pub(super) fn end_of(self, end: usize) -> usize {
        match self {
            Self::Kept => end,
            Self::Owned => end.next_multiple_of(ALIGNMENT),
        }
    }
}

/// How bytes get into a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supply {
    /// Straight from a file. `file` only tells one from another.
    File { file: usize, offset: u64, direct: bool },
    /// Through a scratch buffer, from this byte of the target on. Such an item is cut only at
    /// multiples of [`ALIGNMENT`], and so never inside an element.
    Scratch { at: usize },
}

impl Supply {
    fn after(self, bytes: usize) -> Self {
        match self {
            Self::File { file, offset, direct } => {
                Self::File { file, offset: offset + bytes as u64, direct }
            }
            Self::Scratch { at } => Self::Scratch { at: at + bytes },
        }
    }

    fn is_direct(self) -> bool {
        matches!(self, Self::File { direct: true, .. })
    }

    /// The same from where its first read starts, and the bytes in between: direct I/O starts on a page.
    fn with_lead(self) -> (Self, usize) {
        match self {
            Self::File { file, offset, direct: true } => {
                let lead = offset % PAGE as u64;
                (Self::File { file, offset: offset - lead, direct: true }, lead as usize)
            }
            _ => (self, 0),
        }
    }
}

/// What fills one target.
#[derive(Clone, Copy, Debug)]
pub(super) struct Item {
    pub(super) supply: Supply,
    pub(super) bytes: usize,
}

/// One thread's work on a slot.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Read {
    /// The first of the items that it serves.
    pub(super) item: usize,
    pub(super) supply: Supply,
    /// The part of the slot that must be filled.
    pub(super) slot: Range<usize>,
}

impl Read {
    /// The part of the slot that may be filled: direct I/O goes on to the end of its last page.
    pub(super) fn room(&self) -> Range<usize> {
        let unit = if self.supply.is_direct() { PAGE } else { 1 };
        self.slot.start..self.slot.end.next_multiple_of(unit)
    }
}

/// Bytes of a slot that go to one item's target.
#[derive(Debug)]
pub(super) struct Segment {
    pub(super) item: usize,
    /// Where in the target they go.
    pub(super) offset: usize,
    pub(super) slot: Range<usize>,
}

pub(super) struct Layout {
    pub(super) padding: Padding,
    pub(super) reads: Vec<Read>,
    /// The first read of each batch, then the number of reads.
    pub(super) starts: Vec<usize>,
    /// For each batch.
    pub(super) segments: Vec<Vec<Segment>>,
    pub(super) slot_bytes: usize,
}

impl Layout {
    /// The room that so many items, of `bytes` in all, may take once they are aligned.
    pub(super) fn most_bytes(bytes: usize, items: usize) -> usize {
        bytes.saturating_add((items - 1) * ALIGNMENT)
    }

    /// No read is longer than `chunk`, a multiple of a page. `batch_after` gives the size, in whole
    /// chunks, of the batch after so many bytes.
    pub(super) fn new(
        items: impl Iterator<Item = Item>,
        padding: Padding,
        chunk: usize,
        batch_after: &dyn Fn(usize) -> usize,
    ) -> Self {
        let (reads, starts, segments) = Default::default();
        let mut layout = Self { padding, reads, starts, segments, slot_bytes: 0 };
        let (mut capacity, mut total) = (0, 0);
        for (item, Item { supply, bytes }) in items.enumerate() {
            let mut done = 0;
            while done < bytes {
                let rest = Item { supply: supply.after(done), bytes: bytes - done };
                let has_room =
                    layout.segments.last().is_some_and(|batch| batch.len() < MAX_SEGMENTS);
                let (at, extends) = layout
                    .next_place(rest)
                    .filter(|&(at, _)| has_room && at < capacity)
                    .unwrap_or_else(|| {
                        capacity = batch_after(total);
                        layout.starts.push(layout.reads.len());
                        layout.segments.push(Vec::new());
                        (rest.supply.with_lead().1, false)
                    });
                let slot = at..capacity.min(at + rest.bytes);
                layout.add_reads(item, rest.supply, slot.clone(), extends, chunk);
                let offset = done;
                (done, total) = (done + slot.len(), total + slot.len());
                layout.segments[layout.starts.len() - 1].push(Segment { item, offset, slot });
            }
        }
        layout.starts.push(layout.reads.len());
        layout.slot_bytes = layout.reads.iter().map(|read| read.room().end).max().unwrap_or(0);
        layout
    }

    /// Where in the last batch an item would go, and whether the last read can go on into it.
    fn next_place(&self, Item { supply, bytes }: Item) -> Option<(usize, bool)> {
        let last = self.reads.last()?;
        let is_scratch = matches!(supply, Supply::Scratch { .. });
        let follows = !is_scratch && last.supply.after(last.slot.len()) == supply;
        let end = last.room().end;
        // Through the cache a read is cheaper than a copy, so the slot is laid out as the targets
        // are likely to be, which lets copies merge. With direct I/O it is the other way round.
        let at = match supply.is_direct() {
            true if follows => last.slot.end,
            true => end.next_multiple_of(PAGE) + supply.with_lead().1,
            false if is_scratch || bytes >= MIN_ALIGNED => end.next_multiple_of(ALIGNMENT),
            false => self.padding.end_of(end),
        };
        Some((at, follows && at == last.slot.end))
    }

    /// Adds the reads that fill `slot` from `supply`, cut at multiples of `chunk`.
    fn add_reads(
        &mut self,
        item: usize,
        supply: Supply,
        slot: Range<usize>,
        extends: bool,
        chunk: usize,
    ) {
        let (supply, lead) = if extends { (supply, 0) } else { supply.with_lead() };
        let start = slot.start - lead;
        let mut at = start;
        while at < slot.end {
            let end = slot.end.min((at + 1).next_multiple_of(chunk));
            match self.reads.last_mut() {
                Some(last) if extends && !at.is_multiple_of(chunk) => last.slot.end = end,
                _ => {
                    self.reads.push(Read { item, supply: supply.after(at - start), slot: at..end })
                }
            }
            at = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CHUNK: usize = 2 * PAGE;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn every_target_gets_its_own_bytes_and_reads_are_apart_and_aligned(
            ranges in prop::collection::vec((0_usize..4, prop::option::of(0_u64..50_000), 0_usize..40_000, 0_u32..10), 1..20),
            padding in prop::sample::select(&[Padding::Kept, Padding::Owned][..]),
        ) {
            let mut end = 0;
            let items: Vec<Item> = ranges.into_iter().map(|(file, start, bytes, shift)| {
                let (offset, bytes) = (start.unwrap_or(end), bytes >> shift);
                end = offset + bytes as u64;
                let supply = if file == 3 { Supply::Scratch { at: 0 } } else { Supply::File { file, offset, direct: file == 1 } };
                Item { supply, bytes }
            }).collect();
            let layout = Layout::new(items.iter().copied(), padding, CHUNK, &|done| CHUNK * (1 + done % 3));
            prop_assert!(layout.slot_bytes <= 3 * CHUNK);
            let mut loaded = vec![Vec::new(); items.len()];
            for (reads, segments) in layout.starts.windows(2).zip(&layout.segments) {
                prop_assert!(reads[0] < reads[1]);
                let mut slot = vec![None; layout.slot_bytes];
                for read in &layout.reads[reads[0]..reads[1]] {
                    prop_assert!(read.room().len() <= CHUNK);
                    match read.supply {
                        Supply::File { offset, direct, .. } => prop_assert!(!direct || (offset % PAGE as u64, read.slot.start % PAGE) == (0, 0)),
                        Supply::Scratch { at } => prop_assert!(at % ALIGNMENT == 0),
                    }
                    for (step, at) in read.room().enumerate() {
                        prop_assert!(slot[at].replace(read.supply.after(step)).is_none());
                    }
                }
                for segment in segments {
                    prop_assert_eq!(loaded[segment.item].len(), segment.offset);
                    loaded[segment.item].extend_from_slice(&slot[segment.slot.clone()]);
                }
            }
            for (item, loaded) in items.iter().zip(loaded) {
                prop_assert!((0..item.bytes).map(|step| Some(item.supply.after(step))).eq(loaded));
            }
        }
    }

    #[test]
    fn neighbouring_small_ranges_share_one_read() {
        let supply = Supply::File { file: 0, offset: 100, direct: false };
        for (padding, bytes) in [(Padding::Owned, 512), (Padding::Kept, 3)] {
            let items = (0..8).map(|index| Item { supply: supply.after(bytes * index), bytes });
            let layout = Layout::new(items, padding, CHUNK, &|_| CHUNK);
            assert_eq!(layout.reads, [Read { item: 0, supply, slot: 0..8 * bytes }]);
        }
    }
}
