//! Fills with a pattern of any length, at any offset.
//!
//! OpenCL repeats only a power of two of bytes, from a multiple of it. Any other pattern is written
//! once in such pieces and then doubled by copies, so no fill needs a kernel or memory of its own.

use memlane_core::Result;

use super::commands::no_device_side;
use super::{Commands, buffer};
use crate::backend::{Place, Space};

/// The longest pattern that OpenCL takes.
const MAX_PATTERN: usize = 128;
/// A shorter pattern is repeated to this length, which drivers store fastest.
const WORD: usize = 4;

impl Commands {
    pub(super) unsafe fn fill(self, target: Place, bytes: usize, pattern: &[u8]) -> Result<()> {
        if target.space != Space::Device {
            return Err(no_device_side());
        }
        // SAFETY: the caller's promise; each piece lies within the op's range.
        let repeat = |at: usize, bytes: usize, piece: &[u8]| unsafe {
            self.0.fill(buffer(target), target.offset + at, bytes, piece)?.release()
        };
        if let Some(period) = period(pattern).filter(|&n| target.offset.is_multiple_of(n)) {
            if period < WORD && (target.offset | bytes).is_multiple_of(WORD) {
                let word: [u8; WORD] = std::array::from_fn(|at| pattern[at % period]);
                return repeat(0, bytes, &word);
            }
            return repeat(0, bytes, &pattern[..period]);
        }
        let mut filled = 0;
        while filled < pattern.len() {
            let len = piece_len(target.offset + filled, pattern.len() - filled);
            repeat(filled, len, &pattern[filled..filled + len])?;
            filled += len;
        }
        while filled < bytes {
            let step = filled.min(bytes - filled);
            // SAFETY: both ranges are within the op's, and the first ends before the second starts.
            unsafe { self.copy(target, target.at(filled), step) }?;
            filled += step;
        }
        Ok(())
    }
}

/// The shortest length that OpenCL takes and of which `pattern` is whole repeats.
fn period(pattern: &[u8]) -> Option<usize> {
    (0..=MAX_PATTERN.ilog2()).map(|shift| 1 << shift).find(|&period| {
        pattern.len().is_multiple_of(period)
            && pattern[period..] == pattern[..pattern.len() - period]
    })
}

/// The longest piece, of at most `left` bytes, that OpenCL takes at `offset`.
fn piece_len(offset: usize, left: usize) -> usize {
    1 << (offset | MAX_PATTERN).trailing_zeros().min(left.ilog2())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_shrinks_to_its_shortest_power_of_two() {
        assert_eq!(period(&[0; 24]), Some(1));
        assert_eq!(period(&[1, 2, 1, 2, 1, 2]), Some(2));
        assert_eq!(period(&[1, 2, 3]), None);
        assert_eq!(period(&std::array::from_fn::<u8, 256, _>(|at| at as u8)), None);
    }

    #[test]
    fn a_piece_divides_its_offset_and_fits_what_is_left() {
        assert_eq!(piece_len(0, 1000), 128);
        assert_eq!(piece_len(12, 1000), 4);
        assert_eq!(piece_len(256, 3), 2);
        assert_eq!(piece_len(7, 12), 1);
    }
}
