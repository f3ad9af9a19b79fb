//! The chunks that a helper filled or drained last, which are still in its core's own cache.
//!
//! The device reads and writes such lines at a fraction of PCIe's speed. While the helper works, its later
//! chunks push them out in time. Once it stops, nothing does. The device would then seem slow, and more helpers
//! would be sent away for that.

#![forbid(unsafe_code)]

use std::ops::Range;

use crate::staging::memcpy;

const CHUNKS: usize = 16;
/// A server core's own cache holds no more of them than this.
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Trail {
    /// Their addresses, in a ring.
    chunks: [Range<usize>; CHUNKS],
    added: usize,
}

impl Trail {
    pub(super) fn add(&mut self, chunk: &[u8]) {
        let start = chunk.as_ptr().addr();
        self.chunks[self.added % CHUNKS] = start..start + chunk.len();
        self.added += 1;
    }

    /// Moves them to the shared cache, the newest first.
    pub(super) fn demote(self) {
        let mut left = MAX_BYTES;
        for index in (0..self.added).rev().take(CHUNKS) {
            let Range { start, end } = self.chunks[index % CHUNKS];
            let bytes = left.min(end - start);
            memcpy::demote_addresses(end - bytes..end);
            left -= bytes;
        }
    }
}
