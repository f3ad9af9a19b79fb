//! How large chunks are, and how many are under way, so that they fit the context's limits.

use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{Error, ErrorKind, Result};

use super::source::Feed;
use crate::backend::ALIGNMENT;
use crate::context::Context;
use crate::diagnostics::Bytes;
use crate::pool::Pool;

/// A source of known size is cut into about this many chunks, so that the time in which only the
/// first or the last one moves is a small share.
const CHUNKS: u64 = 32;
/// Below this, a chunk's calls to the driver take as long as its copy.
const MIN_CHUNK: u64 = 2 << 20;
const MAX_CHUNK: u64 = 32 << 20;
const CHUNK_OF_UNKNOWN_SIZE: u64 = 8 << 20;
/// Until the first result has been seen, a chunk is taken to need this many times its own size.
const CAUTION: usize = 16;
/// Chunks smaller than this move so slowly that a long source would seem to hang.
const TINY_CHUNK: usize = 1 << 10;
/// The longest source that tiny chunks may be chosen for.
const MAX_TINY_SOURCE: u64 = 256 << 10;

pub(super) struct Window {
    depth: usize,
    /// The bytes that the limits left at the start.
    room: usize,
    chunk: usize,
    largest_result: Option<usize>,
    under_way: usize,
}

impl Window {
    /// With `pinned`, chunks also take pinned memory.
    pub(super) fn new(ctx: &Context, depth: usize, pinned: bool) -> Self {
        let left = |pool: &Pool, most: usize| {
            pool.accounting.limit.load(Relaxed).min(most).saturating_sub(pool.accounting.live())
        };
        let shared = ctx.shared();
        let device = left(&shared.memory, shared.gate.capabilities.total_memory);
        let room = if pinned { device.min(left(&shared.pinned, usize::MAX)) } else { device };
        Self { depth, room, chunk: 0, largest_result: None, under_way: 0 }
    }

    /// The elements in a chunk of `feed`: a power of two.
    pub(super) fn default_len<E: From<Error>>(
        &self,
        feed: &mut Feed<'_, E>,
        element: usize,
    ) -> Result<usize> {
        let total = feed.bytes();
        let wanted =
            total.map_or(CHUNK_OF_UNKNOWN_SIZE, |all| (all / CHUNKS).clamp(MIN_CHUNK, MAX_CHUNK));
        // No block is smaller than its alignment, so a smaller chunk would save nothing.
        let bytes = (wanted as usize).min(self.room / CAUTION).max(ALIGNMENT);
        let len = 1 << (bytes / element).max(1).ilog2();
        if bytes.max(element) < TINY_CHUNK {
            if total.map_or(self.room < ALIGNMENT, |all| all > MAX_TINY_SOURCE) {
                return Err(self.lack_of_room());
            }
            feed.fail_past(MAX_TINY_SOURCE, self.lack_of_room());
        }
        Ok(len)
    }

    fn lack_of_room(&self) -> Error {
        let message = format!(
            "out of memory: the context's limits leave a pipeline {}, and it needs {}; \
             free some memory, raise the limit, or set `chunk_len`",
            Bytes(self.room),
            Bytes(TINY_CHUNK * CAUTION),
        );
        Error::new(ErrorKind::OutOfMemory, message)
    }

    pub(super) fn set_chunk(&mut self, bytes: usize) {
        self.chunk = bytes;
    }

    /// Whether another chunk must wait. One alone never does, and one chunk's memory is kept spare
    /// for what the pools cannot pack.
    pub(super) fn is_full(&self) -> bool {
        let each = match self.largest_result {
            Some(result) => self.chunk.saturating_add(result),
            None => self.chunk.saturating_mul(CAUTION),
        };
        self.under_way >= (self.room / each.max(1)).saturating_sub(1).clamp(1, self.depth)
    }

    pub(super) fn enter(&mut self) {
        self.under_way += 1;
    }

    /// Notes that the sink has taken a result of `bytes`.
    pub(super) fn leave(&mut self, bytes: usize) {
        self.under_way -= 1;
        self.largest_result = self.largest_result.max(Some(bytes));
    }
}
