//! Fills: a memset where the pattern and its alignment allow one, and otherwise `kernels/fill.cu`.

use memlane_core::Result;
use memlane_core::driver::Pattern;

use super::{Cuda, Sink, THREADS, common_unit, parameter, shape};
use crate::backend::cuda::built_in::BuiltIn;
use crate::backend::{Place, Space};

/// The part of a pattern that one launch carries; `PIECE_BYTES` in the kernel.
const PIECE_BYTES: usize = 1024;

impl Cuda {
    pub(super) unsafe fn fill(
        &self,
        target: Place,
        bytes: usize,
        pattern: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if let Some((value, count)) = as_memset(target.address(), bytes, pattern) {
            // SAFETY: the caller's promise; the memset covers exactly the op's range.
            return unsafe { sink.memset(target.address() as u64, value, count) };
        }
        let start = target.address() as u64;
        let unit = common_unit(&[target.address(), pattern.len()]);
        let function = self.built_ins.get(BuiltIn::Fill(unit))?;
        let (pitch, rows) = (pattern.len() / unit, bytes / pattern.len());
        let budget = self.block_budget(target.space == Space::Pinned);
        for (index, part) in pattern.chunks(PIECE_BYTES).enumerate() {
            let mut piece = [0_u8; PIECE_BYTES];
            piece[..part.len()].copy_from_slice(part);
            let width = part.len() / unit;
            let across = width.min(THREADS);
            let down = THREADS / across;
            let config = shape([rows.div_ceil(down).min(budget), 1, 1], [across, down, 1]);
            let words =
                [start + (index * PIECE_BYTES) as u64, pitch as u64, width as u64, rows as u64];
            let [column, pitch, width, rows] = words.each_ref().map(parameter);
            // SAFETY: the parameters are the kernel's, which writes this piece of each repeat.
            unsafe {
                sink.launch(function, config, &[column, pitch, width, rows, parameter(&piece)])
            }?;
        }
        Ok(())
    }
}

fn as_memset(address: usize, bytes: usize, pattern: &[u8]) -> Option<(Pattern, usize)> {
    let repeats_after = |&period: &usize| {
        pattern.len().is_multiple_of(period)
            && pattern[period..] == pattern[..pattern.len() - period]
    };
    let period = [1, 2, 4].into_iter().find(repeats_after)?;
    let unit = common_unit(&[address, bytes, 4]);
    let word = u32::from_le_bytes(std::array::from_fn(|at| pattern[at % period]));
    let value = match unit {
        1 => Pattern::U8(word as u8),
        2 => Pattern::U16(word as u16),
        _ => Pattern::U32(word),
    };
    (unit >= period).then_some((value, bytes / unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_repeats_within_four_bytes_needs_no_kernel() {
        assert_eq!(as_memset(256, 48, &[0; 24]), Some((Pattern::U32(0), 12)));
        assert_eq!(as_memset(257, 9, &[7; 3]), Some((Pattern::U8(7), 9)));
        assert_eq!(as_memset(258, 12, &[1, 2, 1, 2, 1, 2]), Some((Pattern::U16(0x0201), 6)));
        assert_eq!(
            as_memset(256, 16, &[1, 2, 3, 4, 1, 2, 3, 4]),
            Some((Pattern::U32(0x0403_0201), 4))
        );
    }

    #[test]
    fn a_longer_or_misaligned_pattern_is_no_memset() {
        assert_eq!(as_memset(256, 12, &[1, 2, 1]), None);
        assert_eq!(as_memset(256, 16, &[0, 0, 0, 0, 0, 0, 0, 1]), None);
        assert_eq!(as_memset(257, 4, &[1, 2]), None);
        assert_eq!(as_memset(258, 8, &[1, 2, 3, 4]), None);
    }
}
