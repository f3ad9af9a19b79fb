//! Tables of addresses for the device's copy kernel, built in pinned slots.

use std::ptr;

use memlane_core::Result;

use super::Pair;
use super::runs::Run;
use crate::backend::{Op, TableEntry};
use crate::context::Stream;
use crate::memory::Operand;
use crate::pool::{MIN_SLOT, Slot};

/// The entries of a long job's first table, which gets the device going while the rest are written.
const FIRST_ENTRIES: usize = 768;
/// The entries of any later table. PCIe idles between two.
const MAX_ENTRIES: usize = 8192;

/// Entries that have yet to be submitted, and the memory that they name.
pub(super) struct Table<'a> {
    stream: &'a Stream,
    /// How many entries are still expected, beyond those submitted.
    expected: usize,
    /// Of the present slot, or 0 before the first.
    capacity: usize,
    slot: Option<Slot<'a>>,
    /// The slot's entries, of which `count` are written.
    entries: *mut TableEntry,
    count: usize,
    operands: Vec<Operand<'a>>,
}

impl<'a> Table<'a> {
    /// `expected` only decides how large a slot is taken.
    pub(super) fn new(stream: &'a Stream, expected: usize) -> Self {
        Self {
            stream,
            expected,
            capacity: 0,
            slot: None,
            entries: ptr::null_mut(),
            count: 0,
            operands: Vec::new(),
        }
    }

    /// # Safety
    /// The runs, in blocks of `block` bytes, lie inside the pair, whose target is borrowed mutably.
    /// No two runs of a table write the same byte.
    pub(super) unsafe fn add(
        &mut self,
        (source, target): Pair<'a>,
        runs: impl Iterator<Item = Run>,
        block: usize,
    ) -> Result<()> {
        let (from, to) = (source.place().address(), target.place().address());
        let mut listed = false;
        for run in runs {
            let (mut at, bytes) = (0, run.blocks * block);
            while at < bytes {
                if self.slot.is_none() || self.count == self.capacity {
                    // SAFETY: the caller's promise.
                    unsafe { self.renew() }?;
                    listed = false;
                }
                if !std::mem::replace(&mut listed, true) {
                    self.operands.extend([source.read(), target.write()]);
                }
                let entry = TableEntry {
                    source: (from + run.source * block + at) as u64,
                    target: (to + run.target * block + at) as u64,
                    bytes: (bytes - at).min(TableEntry::MAX_BYTES) as u64,
                };
                // SAFETY: the slot is ours, page-aligned, and has room for `capacity` entries.
                unsafe { self.entries.add(self.count).write(entry) };
                self.count += 1;
                at += TableEntry::MAX_BYTES;
            }
        }
        Ok(())
    }

    /// Submits the entries, and takes a slot for more.
    ///
    /// # Safety
    /// As for [`Self::flush`].
    #[cold]
    unsafe fn renew(&mut self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.flush() }?;
        self.expected = self.expected.saturating_sub(self.capacity);
        let is_first_of_many = self.capacity == 0 && self.expected > 2 * FIRST_ENTRIES;
        let entries =
            if is_first_of_many { FIRST_ENTRIES } else { self.expected.clamp(1, MAX_ENTRIES) };
        let (slots, timeline) = (&self.stream.shared().slots, self.stream.timeline());
        let bytes = entries * size_of::<TableEntry>();
        let mut slot = match slots.try_take(&timeline, bytes)? {
            Some(slot) => slot,
            None => slots.take(&timeline, bytes.min(MIN_SLOT))?,
        };
        self.capacity = entries.min(slot.bytes()?.len() / size_of::<TableEntry>());
        self.entries = slot.bytes()?.as_mut_ptr().cast();
        self.slot = Some(slot);
        Ok(())
    }

    /// # Safety
    /// The borrows that [`Self::add`] was promised still last.
    pub(super) unsafe fn flush(&mut self) -> Result<()> {
        let Some(mut slot) = self.slot.take() else {
            return Ok(());
        };
        let (count, operands) =
            (std::mem::take(&mut self.count), std::mem::take(&mut self.operands));
        let over_pcie = operands.iter().any(|operand| operand.span.is_on_host());
        // SAFETY: the entries name only the operands, and the slot is kept until the op has run.
        slot.submit(&self.stream.timeline(), false, &mut |table| unsafe {
            self.stream.run_op(&operands, &Op::CopyTable { table, count, over_pcie })
        })
    }
}
