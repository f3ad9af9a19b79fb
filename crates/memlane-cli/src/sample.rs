//! Generated data. It does not repeat or compress, and it can be checked without a second copy.

#![forbid(unsafe_code)]

use std::num::NonZero;
use std::thread;

const WORD: usize = size_of::<u64>();

/// The sample's first `len` bytes.
pub(crate) fn generate(len: usize) -> anyhow::Result<Vec<u8>> {
    anyhow::ensure!(isize::try_from(len).is_ok(), "the host has no room for {len} bytes");
    // Fresh zero pages cost nothing until `fill` touches them, on every core.
    let mut bytes = vec![0; len];
    fill(&mut bytes);
    Ok(bytes)
}

/// Overwrites `bytes` with the start of the sample.
pub(crate) fn fill(bytes: &mut [u8]) {
    let share = share(bytes.len());
    thread::scope(|scope| {
        for (part, bytes) in bytes.chunks_mut(share).enumerate() {
            scope.spawn(move || {
                let (words, tail) = bytes.as_chunks_mut::<WORD>();
                let first = part * share / WORD;
                words.iter_mut().zip(first..).for_each(|(bytes, index)| *bytes = word(index));
                tail.copy_from_slice(&word(first + words.len())[..tail.len()]);
            });
        }
    });
}

/// Whether `bytes` is the start of the sample.
pub(crate) fn matches(bytes: &[u8]) -> bool {
    let (words, tail) = bytes.as_chunks::<WORD>();
    words.iter().zip(0..).all(|(bytes, index)| *bytes == word(index))
        && word(words.len()).starts_with(tail)
}

/// How many of `len` bytes each core should take: whole words, and enough to be worth a thread.
pub(crate) fn share(len: usize) -> usize {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    len.div_ceil(cores).next_multiple_of(WORD).max(4 << 20)
}

/// SplitMix64's output at `index`.
fn word(index: usize) -> [u8; WORD] {
    let mut bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits ^ (bits >> 31)).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_changed_byte_is_noticed() {
        let mut bytes = generate((5 << 20) + 3).unwrap();
        assert!(matches(&bytes));
        for at in [0, 4 << 20, bytes.len() - 1] {
            bytes[at] ^= 1;
            assert!(!matches(&bytes), "byte {at}");
            bytes[at] ^= 1;
        }
    }
}
