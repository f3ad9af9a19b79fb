//! Making, spoiling and comparing gigabytes on every core, so that little of a run goes on it.

#![forbid(unsafe_code)]

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

const CHUNK: usize = 2 << 20;

/// Seeded random bytes.
pub(crate) fn random(bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    data.par_chunks_mut(CHUNK)
        .enumerate()
        .for_each(|(index, chunk)| fastrand::Rng::with_seed(index as u64).fill(chunk));
    data
}

pub(crate) fn copy(source: &[u8], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    target.par_chunks_mut(CHUNK).zip(source.par_chunks(CHUNK)).for_each(|(to, from)| {
        to.copy_from_slice(from);
    });
}

/// Overwrites a target, so that a copy which does nothing is found out.
pub(crate) fn spoil(target: &mut [u8]) {
    target.par_chunks_mut(CHUNK).for_each(|chunk| chunk.fill(0xA5));
}

/// Fails, naming the first wrong byte, unless the two are equal.
pub(crate) fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    ensure!(found.len() == expected.len(), "{} bytes came, not {}", found.len(), expected.len());
    if found.par_chunks(CHUNK).zip(expected.par_chunks(CHUNK)).any(|(a, b)| a != b) {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        bail!("wrong bytes, from offset {at} of {}", found.len());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_byte_in_a_later_chunk_is_named() {
        let expected = random(2 * CHUNK + 5);
        assert_ne!(expected[..CHUNK], expected[CHUNK..2 * CHUNK]);
        let mut found = expected.clone();
        compare(&found, &expected).unwrap();
        found[2 * CHUNK + 3] ^= 1;
        let error = compare(&found, &expected).unwrap_err().to_string();
        assert!(error.contains(&format!("offset {}", 2 * CHUNK + 3)), "{error}");
    }
}
