//! The memory that a graph needs, and matching it with what a replay is lent.
//!
//! An allocation is known by a `Weak`, which keeps its identity from being used again, and never by
//! the address of its bytes, which the pool hands to the next owner. Ranges are merged when the
//! graph is built, so a replay's work here does not grow with the number of steps.

#![forbid(unsafe_code)]

use std::sync::{Arc, Weak};

use memlane_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::step::{Piece, Step};
use crate::memory::{Allocation, Operand, Span};

pub(super) struct Needs {
    allocations: Vec<Weak<Allocation>>,
    /// By allocation, access and start. Those of one allocation and access do not touch.
    pieces: Vec<Piece>,
}

impl Needs {
    pub(super) fn new(allocations: Vec<Weak<Allocation>>, steps: &[Step]) -> Self {
        let used = steps.iter().flat_map(Step::pieces).map(|(_, piece)| piece.clone());
        Self { allocations, pieces: merge(used.collect()) }
    }

    /// Keeps every allocation alive, without the right to touch it.
    pub(super) fn hold(&self, steps: &[Step]) -> Result<Vec<Arc<Allocation>>> {
        let held: Option<_> = self.allocations.iter().map(Weak::upgrade).collect();
        held.ok_or_else(|| refusal(steps, |piece| self.is_gone(piece).then(|| GONE.to_owned())))
    }

    /// What the graph does to `lent`: at most one read and one write for each lent operand, so that
    /// many small views of one buffer are ordered at the cost of one.
    pub(super) fn operands<'a>(
        &self,
        steps: &[Step],
        lent: &mut [Operand<'a>],
    ) -> Result<SmallVec<[Operand<'a>; 16]>> {
        lent.sort_unstable_by_key(position);
        let mut operands = SmallVec::<[Operand<'a>; 16]>::new();
        let mut last = None;
        for piece in &self.pieces {
            let mut at = piece.range.start;
            while at < piece.range.end {
                let Some(index) = self.lender(lent, piece, at) else {
                    return Err(refusal(steps, |piece| self.shortfall(lent, piece)));
                };
                let Operand { span, .. } = lent[index];
                let end = span.range().end.min(piece.range.end);
                match operands.last_mut().filter(|_| last == Some((index, piece.write))) {
                    Some(operand) => operand.span.bytes = end - operand.span.offset,
                    None => {
                        let span = Span { offset: at, bytes: end - at, ..span };
                        operands.push(Operand { span, write: piece.write });
                    }
                }
                (at, last) = (end, Some((index, piece.write)));
            }
        }
        Ok(operands)
    }

    /// Finds each allocation among `operands`, which came from [`Self::operands`]. One of which no
    /// byte is used is `nothing`.
    pub(super) fn locate<'a>(
        &self,
        operands: &[Operand<'a>],
        nothing: &'a Arc<Allocation>,
    ) -> Vec<&'a Arc<Allocation>> {
        // The operands are in the order of their allocations.
        let mut rest = operands.iter().map(|operand| operand.span.allocation).peekable();
        let locate = |wanted: &Weak<Allocation>| {
            let mut found = nothing;
            while let Some(next) = rest.next_if(|next| Arc::as_ptr(next) == wanted.as_ptr()) {
                found = next;
            }
            found
        };
        self.allocations.iter().map(locate).collect()
    }

    /// Which of the sorted `lent` holds the byte `at` of the piece's allocation, with its access.
    #[inline]
    fn lender(&self, lent: &[Operand<'_>], piece: &Piece, at: usize) -> Option<usize> {
        let identity = self.allocations[piece.allocation].as_ptr();
        let after = lent.partition_point(|operand| position(operand) <= (identity, at));
        let mut candidates =
            (0..after).rev().take_while(|&index| position(&lent[index]).0 == identity);
        candidates
            .find(|&index| at < lent[index].span.range().end && lent[index].write >= piece.write)
    }

    fn is_gone(&self, piece: &Piece) -> bool {
        self.allocations[piece.allocation].strong_count() == 0
    }

    /// What keeps `lent` from covering the piece, if anything, as the rest of a sentence.
    fn shortfall(&self, lent: &[Operand<'_>], piece: &Piece) -> Option<String> {
        let mut at = piece.range.start;
        while let Some(index) = self.lender(lent, piece, at) {
            at = lent[index].span.range().end;
        }
        if at >= piece.range.end {
            return None;
        }
        let (start, bytes) = (piece.range.start, piece.range.len());
        Some(if self.is_gone(piece) {
            GONE.to_owned()
        } else if self.lender(lent, &Piece { write: false, ..piece.clone() }, at).is_some() {
            "is written, so lend it by `&mut`".to_owned()
        } else if at > start {
            format!("has {bytes} bytes, but only the first {} were lent", at - start)
        } else {
            "was not lent; a graph runs only on the memory that it was recorded with".to_owned()
        })
    }
}

const GONE: &str = "has been dropped; record the graph again with the new memory";

#[inline]
fn position(operand: &Operand<'_>) -> (*const Allocation, usize) {
    (Arc::as_ptr(operand.span.allocation), operand.span.offset)
}

/// The error for the first recorded argument that has a `problem`.
#[cold]
fn refusal(steps: &[Step], problem: impl Fn(&Piece) -> Option<String>) -> Error {
    let explain = |(index, step): (usize, &Step)| {
        step.pieces().into_iter().find_map(|(position, piece)| {
            let problem = problem(piece)?;
            Some(format!("step {index} of the graph: {} {problem}", step.name(position)))
        })
    };
    let message = steps.iter().enumerate().find_map(explain);
    Error::new(ErrorKind::InvalidArgument, message.unwrap_or_else(|| GONE.to_owned()))
}

/// Sorts the pieces, drops the empty ones, and joins those of one allocation and access that touch.
fn merge(mut pieces: Vec<Piece>) -> Vec<Piece> {
    pieces.retain(|piece| !piece.range.is_empty());
    pieces.sort_unstable_by_key(|piece| (piece.allocation, piece.write, piece.range.start));
    pieces.dedup_by(|next, kept| {
        let joins = (next.allocation, next.write) == (kept.allocation, kept.write)
            && next.range.start <= kept.range.end;
        if joins {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        joins
    });
    pieces.shrink_to_fit();
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_join_only_where_they_touch_and_agree() {
        let piece = |allocation, range, write| Piece { allocation, range, write };
        let mut pieces = vec![piece(0, 0..4, true); 200];
        pieces.extend([piece(1, 0..9, true), piece(0, 4..6, true), piece(0, 7..8, true)]);
        pieces.extend([piece(0, 2..9, false), piece(0, 3..5, false), piece(2, 5..5, true)]);
        let expected = [(0, 2..9, false), (0, 0..6, true), (0, 7..8, true), (1, 0..9, true)];
        assert_eq!(merge(pieces), expected.map(|(index, range, write)| piece(index, range, write)));
    }
}
