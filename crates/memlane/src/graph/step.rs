//! Recorded work, in a form that borrows nothing.

use std::any::TypeId;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use memlane_core::Result;
use smallvec::SmallVec;

use crate::backend::{Argument, Geometry, Op, OwnedArgument};
use crate::context::Stream;
use crate::kernel::{Grid, Kernel, Passed};
use crate::memory::{Allocation, Operand, Span, SpanMut};

/// The graph's allocations, in the order in which it first met them.
pub(super) type Allocations<'a> = [&'a Arc<Allocation>];

/// Bytes of one of the graph's allocations, and what is done to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) allocation: usize,
    pub(super) range: Range<usize>,
    pub(super) write: bool,
}

impl Piece {
    fn span<'a>(&self, allocations: &Allocations<'a>) -> Span<'a> {
        let allocation = allocations[self.allocation];
        Span { allocation, offset: self.range.start, bytes: self.range.len() }
    }
}

/// A [`Passed`] argument, in a form that borrows nothing.
pub(super) struct Kept {
    pub(super) argument: OwnedArgument<Piece>,
    pub(super) element: (TypeId, &'static str),
}

impl Kept {
    fn pass<'a>(&'a self, allocations: &Allocations<'a>) -> Passed<'a> {
        let operand = |piece: Piece| Operand { span: piece.span(allocations), write: piece.write };
        Passed { argument: self.argument.borrowed().map_memory(operand), element: self.element }
    }
}

/// One call of the builder's, which has been checked and has something to do.
pub(super) enum Step {
    Copy { source: Piece, target: Piece },
    Fill { target: Piece, pattern: Box<[u8]> },
    Launch { kernel: Kernel, grid: Grid, geometry: Geometry, arguments: Vec<Kept> },
}

impl Step {
    /// The memory that it uses, each with its position among the call's arguments.
    pub(super) fn pieces(&self) -> SmallVec<[(usize, &Piece); 4]> {
        match self {
            Self::Copy { source, target } => [source, target].into_iter().enumerate().collect(),
            Self::Fill { target, .. } => [target].into_iter().enumerate().collect(),
            Self::Launch { arguments, .. } => {
                let all = arguments.iter().enumerate();
                all.filter_map(|(position, kept)| Some((position, kept.argument.memory()?)))
                    .collect()
            }
        }
    }

    /// What [`Self::op`] needs to borrow.
    pub(super) fn arguments<'a>(&'a self, allocations: &Allocations<'a>) -> Vec<Argument<'a>> {
        match self {
            Self::Launch { arguments, .. } => {
                arguments.iter().map(|kept| kept.pass(allocations).lower()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The step as one op, which it always is on a backend with graphs.
    pub(super) fn op<'a>(
        &'a self,
        allocations: &Allocations<'_>,
        arguments: &'a [Argument<'a>],
    ) -> Op<'a> {
        let place = |piece: &Piece| piece.span(allocations).place();
        match self {
            Self::Copy { source, target } => {
                Op::Copy { source: place(source), target: place(target), bytes: target.range.len() }
            }
            Self::Fill { target, pattern } => {
                Op::Fill { target: place(target), bytes: target.range.len(), pattern }
            }
            Self::Launch { kernel, geometry, .. } => {
                Op::Launch { function: &kernel.0.function, geometry: *geometry, arguments }
            }
        }
    }

    /// Makes the call that was recorded.
    ///
    /// # Safety
    /// The stream is of the graph's context. Every piece is borrowed, mutably if it is written.
    pub(super) unsafe fn run(&self, stream: &Stream, allocations: &Allocations<'_>) -> Result<()> {
        // SAFETY: the caller's promise, and whoever recorded a launch vouched for its kernel.
        unsafe {
            match self {
                Self::Copy { source, target } => stream.copy_span(
                    source.span(allocations),
                    SpanMut::assume_unique(target.span(allocations)),
                ),
                Self::Fill { target, pattern } => {
                    stream.fill_span(SpanMut::assume_unique(target.span(allocations)), pattern)
                }
                Self::Launch { kernel, grid, arguments, .. } => {
                    let passed: SmallVec<[Passed<'_>; 8]> =
                        arguments.iter().map(|kept| kept.pass(allocations)).collect();
                    stream.launch_passed(kernel, *grid, &passed)
                }
            }
        }
    }

    /// Names the argument at `position`, for an error.
    pub(super) fn name(&self, position: usize) -> impl fmt::Display {
        match self {
            Self::Copy { .. } if position == 0 => "the source of a copy".to_owned(),
            Self::Copy { .. } => "the target of a copy".to_owned(),
            Self::Fill { .. } => "the target of a fill".to_owned(),
            Self::Launch { kernel, .. } => {
                format!("argument {position} of kernel {:?}", kernel.0.name)
            }
        }
    }
}
