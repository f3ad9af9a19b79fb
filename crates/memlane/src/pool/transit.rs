//! Memory in transit: counted against a pool's limit, but in no arena, because some thread is getting it
//! from the driver, moving it between arenas or freeing it.
//!
//! A request that finds no room may only have missed such memory. So before it reports `OutOfMemory` it
//! waits for the transits under way, and tries again if any of them moved memory.
//!
//! A request that the driver refuses has held room for a while, and gives it back. That counts as a move
//! only for requests below its power of two. A larger one would be refused too, and two of a size that
//! retried for each other would go on until their time was up.

#![forbid(unsafe_code)]

use std::sync::Condvar;

use crate::backend::ALIGNMENT;
use crate::sync::Mutex;

#[derive(Debug, Default)]
struct Counts {
    under_way: usize,
    /// The transits that have ended, and did move memory.
    moves: u64,
    /// How many requests of each [`magnitude`] the driver has refused.
    refused: Vec<u64>,
}

/// The same for a request as for its rounded block.
fn magnitude(bytes: usize) -> usize {
    (bytes.max(ALIGNMENT) - 1).ilog2() as usize
}

impl Counts {
    fn moves(&self, bytes: usize) -> u64 {
        self.moves + self.refused.iter().skip(magnitude(bytes) + 1).sum::<u64>()
    }
}

#[derive(Debug, Default)]
pub(super) struct Transits {
    counts: Mutex<Counts>,
    ended: Condvar,
}

/// Begins before memory leaves its place, and is dropped once it is in the next.
pub(super) struct Transit<'a> {
    transits: &'a Transits,
    pub(super) moved: bool,
}

impl Transits {
    pub(super) fn begin(&self) -> Transit<'_> {
        self.counts.lock().under_way += 1;
        Transit { transits: self, moved: false }
    }

    /// Begins a transit that is sure to move memory.
    pub(super) fn begin_move(&self) -> Transit<'_> {
        let mut transit = self.begin();
        transit.moved = true;
        transit
    }

    pub(super) fn note_refused(&self, bytes: usize) {
        let refused = &mut self.counts.lock().refused;
        refused.resize(usize::BITS as usize, 0);
        refused[magnitude(bytes)] += 1;
    }

    /// The moves so far that could matter to a request of `bytes`.
    pub(super) fn moves(&self, bytes: usize) -> u64 {
        self.counts.lock().moves(bytes)
    }

    /// Whether there have been more since there were `moves`. It waits until that is known.
    pub(super) fn any_since(&self, bytes: usize, moves: u64) -> bool {
        let known = |counts: &mut Counts| counts.moves(bytes) != moves || counts.under_way == 0;
        self.counts.lock_when(&self.ended, known).moves(bytes) != moves
    }
}

impl Drop for Transit<'_> {
    fn drop(&mut self) {
        let mut counts = self.transits.counts.lock();
        counts.under_way -= 1;
        counts.moves += u64::from(self.moved);
        self.transits.ended.notify_all();
    }
}
