//! The unit in which memory is parked: judged, pinned, copied and freed as one.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::context::Member;
use crate::memory::{Part, Span};

/// The most plain bytes in a chunk. Its copy takes long enough to hide a launch, and pinning it
/// holds other threads' launches up for only a millisecond or two.
pub(super) const CHUNK: usize = Member::CHUNK;

/// The pinned copy of up to [`CHUNK`] bytes.
pub(super) struct Chunk {
    pub(super) memory: Part<u8>,
    /// The bytes of `memory` that are in use.
    pub(super) stored: usize,
    /// Whether they are in the [packed format](crate::backend::codec). If not, they are a plain copy.
    pub(super) is_packed: bool,
}

impl Chunk {
    pub(super) fn span(&self) -> Span<'_> {
        self.memory.span().part(0..self.stored)
    }
}

/// Where each chunk of `bytes` lies.
pub(super) fn ranges(bytes: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes).step_by(CHUNK).map(move |start| start..bytes.min(start + CHUNK))
}
