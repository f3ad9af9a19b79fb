//! Reads that cannot go straight to their place, because they are strided, converted to another size, or
//! direct and unaligned. They pass through a buffer that is small enough to stay in a core's cache. A
//! conversion that keeps the size is made in the place itself.

#![forbid(unsafe_code)]

use std::iter::Peekable;
use std::ops::Range;

use memlane_core::Result;

use super::extent::Conversion;
use super::{Extent, Input};
use crate::os::{self, PAGE};
use crate::sync::Mutex;

/// How runs are grouped into reads.
#[derive(Clone, Copy)]
struct Windows {
    /// The most that one read brings in.
    longest: usize,
    /// Runs that lie no further apart are read together, with the bytes between them. Those cost
    /// about what one more read does.
    max_gap: u64,
    alignment: usize,
}

/// Through the page cache, with a descriptor of the thread's own.
const OWN: Windows = Windows { longest: 256 << 10, max_gap: 4 << 10, alignment: 1 };
/// Each read counts a reference to its open file, so threads that share one take turns at a cache
/// line. That makes a short read three times as dear.
const SHARED: Windows = Windows { max_gap: 12 << 10, ..OWN };
/// Each read waits for the disk.
const DIRECT: Windows = Windows { longest: 2 << 20, max_gap: 256 << 10, alignment: PAGE };
/// What is asked for ahead of short reads. The system takes those for random ones, and would go to
/// the disk for each in turn.
const AHEAD: Windows = Windows { longest: 128 << 10, max_gap: 128 << 10, alignment: 1 };

/// Fewer reads than this at a time do not repay opening a file again.
const MIN_READS_TO_REOPEN: usize = 8;
/// Under a lower limit on open files, the threads share.
const MIN_LIMIT_TO_REOPEN: usize = 512;

/// What one job's threads read with: as many sets as they have needed at once.
#[derive(Default)]
pub(super) struct Scratch(Mutex<Vec<Reader>>);

#[derive(Default)]
struct Reader {
    buffer: Vec<u8>,
    /// The [`Input::id`] of the last file that was wanted for itself, and that file if it could be had.
    own: Option<(usize, Option<Input>)>,
}

impl Scratch {
    /// Fills `target` with what `extent` loads from its byte `at` on. Neither end cuts an element.
    pub(super) fn read(
        &self,
        input: &Input,
        extent: &Extent,
        at: usize,
        target: &mut [u8],
    ) -> Result<()> {
        let mut reader = self.0.lock().pop().unwrap_or_default();
        let is_scattered = extent.gap() > OWN.max_gap
            && target.len() / extent.loaded(extent.run) >= MIN_READS_TO_REOPEN;
        let (input, windows) = match (input.is_direct(), is_scattered) {
            (true, _) => (input, DIRECT),
            (false, true) => own(&mut reader.own, input).map_or((input, SHARED), |own| (own, OWN)),
            (false, false) => (input, SHARED),
        };
        if extent.gap() > windows.max_gap && !input.is_direct() {
            let mut ranges = extent.ranges(at..at + target.len(), AHEAD.longest).peekable();
            while let Some((window, _)) = AHEAD.take(&mut ranges) {
                os::prefetch(&input.file, window);
            }
        }
        // A read fills a slot without first fetching its cache lines, as a conversion into it would have to.
        let in_place = extent.conversion.and_then(|conversion| conversion.in_place);
        let conversion = extent.conversion.filter(|_| in_place.is_none());
        windows.read(input, extent, conversion, at, target, &mut reader.buffer)?;
        in_place.inspect(|convert| convert(target));
        self.0.lock().push(reader);
        Ok(())
    }
}

fn own<'a>(last: &'a mut Option<(usize, Option<Input>)>, input: &Input) -> Option<&'a Input> {
    last.take_if(|(id, _)| *id != input.id());
    let reopen = || (os::max_open_files() >= MIN_LIMIT_TO_REOPEN).then(|| input.reopen()).flatten();
    last.get_or_insert_with(|| (input.id(), reopen())).1.as_ref()
}

impl Windows {
    fn read(
        self,
        input: &Input,
        extent: &Extent,
        conversion: Option<Conversion>,
        at: usize,
        mut target: &mut [u8],
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        let mut ranges = extent.ranges(at..at + target.len(), self.longest).peekable();
        while let (runs, Some((window, count))) = (ranges.clone(), self.take(&mut ranges)) {
            let start = window.start - window.start % self.alignment as u64;
            let needed = (window.end - start) as usize;
            if count == 1 && conversion.is_none() && !input.is_direct() {
                input.read(start, cut(&mut target, needed), needed)?;
                continue;
            }
            let stored = on_a_page(buffer, needed.next_multiple_of(self.alignment));
            input.read(start, stored, needed)?;
            for range in runs.take(count) {
                let run = &stored[(range.start - start) as usize..(range.end - start) as usize];
                let place = cut(&mut target, extent.loaded(run.len()));
                match conversion {
                    Some(conversion) => (conversion.convert)(run, place),
                    None => place.copy_from_slice(run),
                }
            }
        }
        Ok(())
    }

    /// Takes the ranges that the next read should cover. Returns what they span, and how many they are.
    fn take(
        self,
        ranges: &mut Peekable<impl Iterator<Item = Range<u64>>>,
    ) -> Option<(Range<u64>, usize)> {
        let (mut window, mut count) = (ranges.next()?, 1);
        while let Some(next) = ranges.next_if(|next| {
            next.start - window.end <= self.max_gap
                && next.end - window.start <= self.longest as u64
        }) {
            (window.end, count) = (next.end, count + 1);
        }
        Some((window, count))
    }
}

/// Takes the first `bytes` off `target`.
fn cut<'a>(target: &mut &'a mut [u8], bytes: usize) -> &'a mut [u8] {
    target.split_off_mut(..bytes).expect("an extent's ranges add up to its target")
}

/// So many bytes of `buffer` that start on a page, as direct I/O needs.
fn on_a_page(buffer: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    if buffer.len() < bytes + PAGE {
        *buffer = vec![0; bytes.next_power_of_two() + PAGE];
    }
    let start = buffer.as_ptr().addr().wrapping_neg() % PAGE;
    &mut buffer[start..start + bytes]
}
