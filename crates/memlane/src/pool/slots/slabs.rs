//! The pinned slabs that slots are cut from, and which parts of them are free.
//!
//! All slabs but the first are as large as the largest slot, whatever slot they were made for. So the
//! memory that a burst of small transfers leaves behind serves large ones just as well.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::backend::Place;
use crate::os::PAGE;
use crate::pool::upstream::Slab;

pub(super) const SLAB: usize = 8 << 20;
/// All that a program with only small transfers ever pins.
const FIRST_SLAB: usize = 2 << 20;

/// A part of a slab.
#[derive(Debug)]
pub(super) struct Extent {
    /// The slab's first byte.
    slab: Place,
    range: Range<usize>,
}

impl Extent {
    pub(super) fn place(&self) -> Place {
        self.slab.at(self.range.start)
    }

    pub(super) fn len(&self) -> usize {
        self.range.len()
    }
}

struct Entry {
    slab: Slab,
    /// In order, and no two adjacent.
    free: Vec<Range<usize>>,
}

impl Entry {
    fn is_unused(&self) -> bool {
        self.free.first().is_some_and(|free| free.len() == self.slab.bytes)
    }
}

#[derive(Default)]
pub(super) struct Slabs(Vec<Entry>);

/// The size of a new slab for a slot of `bytes`, when `reserved` are held and `room` more may be.
pub(super) fn slab_for(bytes: usize, reserved: usize, room: usize) -> usize {
    let usual = if reserved == 0 && bytes <= FIRST_SLAB / 4 { FIRST_SLAB } else { SLAB };
    usual.min(room / PAGE * PAGE).max(bytes)
}

impl Slabs {
    /// Cuts from the earliest free range that is long enough, which keeps small slots together.
    pub(super) fn take(&mut self, bytes: usize) -> Option<Extent> {
        self.0.iter_mut().find_map(|Entry { slab, free }| {
            let at = free.iter().position(|free| free.len() >= bytes)?;
            let range = free[at].start..free[at].start + bytes;
            free[at].start = range.end;
            if free[at].is_empty() {
                free.remove(at);
            }
            Some(Extent { slab: slab.place, range })
        })
    }

    /// Adds a slab, and takes its first `bytes`.
    pub(super) fn add(&mut self, slab: Slab, bytes: usize) -> Extent {
        let extent = Extent { slab: slab.place, range: 0..bytes };
        let free = (bytes < slab.bytes).then_some(bytes..slab.bytes).into_iter().collect();
        self.0.push(Entry { slab, free });
        extent
    }

    pub(super) fn put(&mut self, Extent { slab, mut range }: Extent) {
        let entry = self.0.iter_mut().find(|entry| entry.slab.place == slab);
        let free = &mut entry.expect("a slab stays while a part of it is out").free;
        let at = free.partition_point(|free| free.start < range.start);
        if free.get(at).is_some_and(|next| next.start == range.end) {
            range.end = free.remove(at).end;
        }
        match free[..at].last_mut() {
            Some(before) if before.end == range.start => before.end = range.end,
            _ => free.insert(at, range),
        }
    }

    pub(super) fn are_all_unused(&self) -> bool {
        self.0.iter().all(Entry::is_unused)
    }

    /// Removes unused slabs, the newest first, until they add up to `bytes` or none is left.
    pub(super) fn remove_unused(&mut self, mut bytes: usize) -> Vec<Slab> {
        let mut removed = Vec::new();
        while let Some(at) = self.0.iter().rposition(Entry::is_unused).filter(|_| bytes > 0) {
            let slab = self.0.remove(at).slab;
            bytes = bytes.saturating_sub(slab.bytes);
            removed.push(slab);
        }
        removed
    }
}
