//! The unfinished uses of one allocation.
//!
//! Rust's borrows keep conflicting uses from being submitted at the same time, so a use that
//! matters to a caller was listed before its call began.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use memlane_core::Result;
use smallvec::SmallVec;

use super::{Pending, Stamp, Timeline};
use crate::sync::SpinLock;

/// Past this many uses, a stream's own are folded into one that spans them.
const MAX_USES: usize = 32;
/// The summary's timeline when there are several.
const SEVERAL: u64 = u64::MAX >> 1;

#[derive(Debug)]
struct Use {
    stamp: Stamp,
    range: Range<usize>,
    write: bool,
    /// Whether an earlier owner of the block left it.
    inherited: bool,
}

type Uses = SmallVec<[Use; 2]>;

/// The work that a new use must come after.
#[derive(Default)]
pub(super) struct Conflicts {
    /// Writes that make the contents, so that the new use must fail if they do.
    pub(super) results: Pending,
    /// Reads, and whatever earlier owners did. These need only have ended.
    pub(super) others: Pending,
}

#[derive(Debug, Default)]
pub(crate) struct Tracker {
    /// 0 with no uses. Else their timeline's id shifted left, with bit 0 set if any writes.
    summary: AtomicU64,
    uses: SpinLock<Uses>,
}

impl Tracker {
    /// Takes on the work that a block's last owners left.
    #[inline]
    pub(crate) fn inherit(&mut self, pending: &mut Pending, bytes: usize) {
        if !pending.is_empty() {
            self.inherit_stamps(pending, bytes);
        }
    }

    fn inherit_stamps(&mut self, pending: &mut Pending, bytes: usize) {
        let uses = self.uses.get_mut();
        while let Some(stamp) = pending.pop() {
            uses.push(Use { stamp, range: 0..bytes, write: true, inherited: true });
        }
        *self.summary.get_mut() = summarize(uses);
    }

    /// Hands over the unfinished work, when the allocation ends.
    #[inline]
    pub(crate) fn hand_over(&mut self, pending: &mut Pending) {
        if std::mem::take(self.summary.get_mut()) != 0 {
            while let Some(used) = self.uses.get_mut().pop() {
                pending.add(used.stamp);
            }
        }
    }

    /// Whether a use on the timeline `id`, or on the host for 0, is sure to conflict with nothing.
    #[inline]
    pub(crate) fn is_clear(&self, id: u64, write: bool) -> bool {
        let summary = self.summary.load(Acquire);
        summary == 0 || summary >> 1 == id || (!write && summary & 1 == 0)
    }

    /// The work that overlaps `range`, among the uses that `matters` picks by whether they write.
    pub(super) fn overlapping(
        &self,
        range: &Range<usize>,
        matters: impl Fn(bool) -> bool,
    ) -> Conflicts {
        let mut found = Conflicts::default();
        self.edit(|uses| {
            for used in uses.iter() {
                if used.range.start < range.end
                    && range.start < used.range.end
                    && matters(used.write)
                {
                    let is_result = used.write && !used.inherited;
                    let list = if is_result { &mut found.results } else { &mut found.others };
                    list.add(used.stamp.clone());
                }
            }
        });
        found
    }

    /// Blocks until the host may read, or write, `range`.
    #[inline]
    pub(crate) fn wait(&self, range: Range<usize>, write: bool) -> Result<()> {
        if self.is_clear(0, write) { Ok(()) } else { self.wait_slowly(&range, write) }
    }

    fn wait_slowly(&self, range: &Range<usize>, write: bool) -> Result<()> {
        let earlier = self.overlapping(range, |writes| write || writes);
        // All are waited for, even after an error, since the caller may free the memory next.
        let results = earlier.results.iter().map(Stamp::wait).fold(Ok(()), Result::and);
        results.and(earlier.others.wait())?;
        self.edit(|_| {});
        Ok(())
    }

    /// Lists a use that has waited for all that it conflicts with.
    #[inline]
    pub(super) fn stamp(
        &self,
        timeline: &Arc<Timeline>,
        count: u64,
        range: &Range<usize>,
        write: bool,
    ) {
        let mut uses = self.uses.lock();
        // Most uses repeat the last of their kind, which changes neither the list nor its summary.
        let repeats = |used: &&mut Use| {
            Arc::ptr_eq(&used.stamp.timeline, timeline)
                && used.write == write
                && used.range == *range
        };
        if let Some(used) = uses.iter_mut().find(repeats) {
            used.stamp.count = used.stamp.count.max(count);
            used.inherited = false;
            return;
        }
        drop(uses);
        self.add(timeline, count, range.clone(), write);
    }

    #[inline(never)]
    fn add(&self, timeline: &Arc<Timeline>, count: u64, range: Range<usize>, write: bool) {
        let stamp = Stamp { timeline: Arc::clone(timeline), count };
        self.edit(|uses| insert(uses, Use { stamp, range, write, inherited: false }));
    }

    fn edit(&self, change: impl FnOnce(&mut Uses)) {
        let mut uses = self.uses.lock();
        uses.retain(|used| !used.stamp.is_known_done());
        change(&mut uses);
        self.summary.store(summarize(&uses), Release);
    }
}

fn insert(uses: &mut Uses, mut new: Use) {
    let crowded = uses.len() >= MAX_USES;
    let range = new.range.clone();
    uses.retain(|old| {
        let sibling = old.stamp.timeline.id == new.stamp.timeline.id && old.write == new.write;
        let covered = range.start <= old.range.start && old.range.end <= range.end;
        if sibling && (covered || crowded) {
            new.stamp.count = new.stamp.count.max(old.stamp.count);
            new.range = new.range.start.min(old.range.start)..new.range.end.max(old.range.end);
            return false;
        }
        // A write ran after all that it covers, so waiting for it is enough.
        !(new.write && covered)
    });
    uses.push(new);
}

fn summarize(uses: &[Use]) -> u64 {
    let Some(first) = uses.first().map(|used| used.stamp.timeline.id) else {
        return 0;
    };
    let alone = uses.iter().all(|used| used.stamp.timeline.id == first);
    (if alone { first } else { SEVERAL }) << 1 | u64::from(uses.iter().any(|used| used.write))
}
