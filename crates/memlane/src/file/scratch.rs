//! Reads that cannot go straight to their place, because they are strided, converted, or direct and
//! unaligned. They pass through a buffer that is small enough to stay in a core's cache.

#![forbid(unsafe_code)]

use std::ops::Range;

use memlane_core::Result;

use super::{Extent, Input};
use crate::os::PAGE;
use crate::sync::Mutex;

/// The most that one read through the page cache brings in.
const CACHED_WINDOW: usize = 256 << 10;
/// The same for direct I/O, where each read waits for the disk.
const DIRECT_WINDOW: usize = 2 << 20;
/// Runs that lie no further apart than this are read together, with the bytes between them. Copying
/// that much costs about what one more system call does.
const CACHED_GAP: u64 = 8 << 10;
/// The same for direct I/O: what a disk delivers in the time that it takes to answer a request.
const DIRECT_GAP: u64 = 256 << 10;

/// The buffers of one job: as many as threads have needed at once.
#[derive(Default)]
pub(super) struct Scratch(Mutex<Vec<Vec<u8>>>);

impl Scratch {
    /// Fills `target` with what `extent` loads from its byte `at` on. Neither end cuts an element.
    pub(super) fn read(
        &self,
        input: &Input,
        extent: &Extent,
        at: usize,
        mut target: &mut [u8],
    ) -> Result<()> {
        let (longest, max_gap, alignment) = match input.is_direct() {
            true => (DIRECT_WINDOW, DIRECT_GAP, PAGE),
            false => (CACHED_WINDOW, CACHED_GAP, 1),
        };
        let mut buffer = self.0.lock().pop().unwrap_or_default();
        let mut ranges = extent.ranges(at..at + target.len(), longest);
        while let Some((window, count)) = next_window(ranges.clone(), longest as u64, max_gap) {
            let start = window.start - window.start % alignment as u64;
            let needed = (window.end - start) as usize;
            if count == 1 && extent.conversion.is_none() && !input.is_direct() {
                input.read(start, cut(&mut target, needed), needed)?;
                ranges.next();
                continue;
            }
            let stored = on_a_page(&mut buffer, needed.next_multiple_of(alignment));
            input.read(start, stored, needed)?;
            for range in ranges.by_ref().take(count) {
                let run = &stored[(range.start - start) as usize..(range.end - start) as usize];
                let place = cut(&mut target, extent.loaded(run.len()));
                match extent.conversion {
                    Some(conversion) => (conversion.convert)(run, place),
                    None => place.copy_from_slice(run),
                }
            }
        }
        self.0.lock().push(buffer);
        Ok(())
    }
}

/// The part of the file that the next read should cover, and how many of `ranges` lie in it.
fn next_window(
    mut ranges: impl Iterator<Item = Range<u64>>,
    longest: u64,
    max_gap: u64,
) -> Option<(Range<u64>, usize)> {
    let (mut window, mut count) = (ranges.next()?, 1);
    for range in ranges {
        if range.start - window.end > max_gap || range.end - window.start > longest {
            break;
        }
        (window.end, count) = (range.end, count + 1);
    }
    Some((window, count))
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
