//! Checks a table of blocks, and merges neighbours into runs.

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

/// Blocks that follow each other on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub(super) source: usize,
    pub(super) target: usize,
    pub(super) blocks: usize,
}

pub(super) fn check_block_len(block_len: usize) -> Result<()> {
    match block_len {
        0 => Err(invalid("the block length must not be 0".to_owned())),
        _ => Ok(()),
    }
}

/// Checks a table, where the sides hold `sources` and `targets` whole blocks. Returns the blocks in
/// its longest run.
pub(super) fn check(table: &[(usize, usize)], sources: usize, targets: usize) -> Result<usize> {
    let (mut highest, mut longest, mut run, mut next) = (0, 0, 0, (0, 0));
    for (entry, &(source, target)) in table.iter().enumerate() {
        if source >= sources || target >= targets {
            let (side, block, blocks) = if source >= sources {
                ("source", source, sources)
            } else {
                ("target", target, targets)
            };
            return Err(invalid(format!(
                "entry {entry} names {side} block {block}, but the {side} has {blocks} whole blocks"
            )));
        }
        run = if (source, target) == next { run + 1 } else { 1 };
        (highest, longest, next) =
            (highest.max(target), longest.max(run), (source + 1, target + 1));
    }
    match repeated_target(table, highest) {
        Some(block) => Err(invalid(format!("target block {block} is named more than once"))),
        None => Ok(longest),
    }
}

/// Checks that a table whose two sides are the same memory reads no block that it writes.
pub(super) fn check_disjoint(table: &[(usize, usize)]) -> Result<()> {
    let mut targets: Vec<usize> = table.iter().map(|&(_, target)| target).collect();
    targets.sort_unstable();
    match table.iter().find(|(source, _)| targets.binary_search(source).is_ok()) {
        Some((block, _)) => Err(invalid(format!("block {block} is both a source and a target"))),
        None => Ok(()),
    }
}

/// The runs of a table that has been checked.
pub(super) fn runs(table: &[(usize, usize)]) -> impl Iterator<Item = Run> {
    let neighbours = table.chunk_by(|first, second| (first.0 + 1, first.1 + 1) == *second);
    neighbours.map(|run| Run { source: run[0].0, target: run[0].1, blocks: run.len() })
}

fn repeated_target(table: &[(usize, usize)], highest: usize) -> Option<usize> {
    let mut targets = table.iter().map(|&(_, target)| target);
    // A bitmap is quicker than sorting, unless it would be far larger than the table.
    if highest / 64 <= 16 * table.len() {
        let mut seen = vec![0_u64; highest / 64 + 1];
        return targets.find(|target| {
            let (word, bit) = (&mut seen[target / 64], 1 << (target % 64));
            std::mem::replace(word, *word | bit) & bit != 0
        });
    }
    let mut sorted: Vec<usize> = targets.collect();
    sorted.sort_unstable();
    sorted.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
}

#[cold]
fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blocks_that_follow_on_both_sides_merge() {
        let run = |source, target, blocks| Run { source, target, blocks };
        let merged: Vec<Run> = runs(&[(0, 4), (1, 5), (2, 7), (2, 8), (3, 9)]).collect();
        assert_eq!(merged, [run(0, 4, 2), run(2, 7, 1), run(2, 8, 2)]);
    }

    #[test]
    fn a_check_finds_the_longest_run() {
        assert_eq!(check(&[(0, 0), (5, 1), (6, 2), (7, 3), (0, 4)], 8, 5).unwrap(), 3);
        assert_eq!(check(&[], 0, 0).unwrap(), 0);
    }

    #[test]
    fn a_repeated_target_is_found_in_a_dense_and_in_a_sparse_table() {
        for block in [3, usize::MAX - 1] {
            let error = check(&[(0, block), (1, 0), (2, block)], 3, usize::MAX).unwrap_err();
            assert_eq!(error.to_string(), format!("target block {block} is named more than once"));
        }
    }
}
