//! Seeded data, the same on every machine.

use std::ops::Range;

use bytemuck::Pod;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// The SplitMix64 generator.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A number in `0..end`.
    pub(crate) fn below(&mut self, end: usize) -> usize {
        (self.next() % end as u64) as usize
    }

    /// A range within `0..len`, which may be empty.
    pub(crate) fn range(&mut self, len: usize) -> Range<usize> {
        let (a, b) = (self.below(len + 1), self.below(len + 1));
        a.min(b)..a.max(b)
    }
}

/// Random bits. They repeat after a prime number of bytes, which is quick to make in a debug build
/// and still shows a misplaced chunk.
pub(crate) fn noise<T: Pod>(len: usize, seed: u64) -> Vec<T> {
    const PERIOD: usize = 65_521;
    let mut values = vec![T::zeroed(); len];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
    let (first, rest) = bytes.split_at_mut(PERIOD.min(bytes.len()));
    let mut random = Random(seed);
    for word in first.chunks_mut(8) {
        word.copy_from_slice(&random.next().to_le_bytes()[..word.len()]);
    }
    for period in rest.chunks_mut(PERIOD) {
        period.copy_from_slice(&first[..period.len()]);
    }
    values
}

/// A buffer that is never read, and so costs the CPU backend no memory.
pub(crate) fn unwritten(
    on: &impl AsRef<memlane::Stream>,
    bytes: usize,
) -> memlane::Result<memlane::DeviceBuffer<u8>> {
    // SAFETY: the tests read only what they have written.
    unsafe { memlane::DeviceBuffer::uninit(on, bytes) }
}
