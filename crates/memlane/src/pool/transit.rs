//! Memory in transit: counted against a pool's limit, but in no arena, because some thread is getting it
//! from the driver, moving it between arenas or freeing it.
//!
//! A request that finds no room may only have missed such memory. So before it reports `OutOfMemory` it
//! waits for the transits under way, and tries again if any of them moved memory.

#![forbid(unsafe_code)]

use std::sync::Condvar;

use crate::sync::Mutex;

#[derive(Debug, Default)]
struct Counts {
    under_way: usize,
    /// The transits that have ended, and did move memory.
    moves: u64,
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

    pub(super) fn moves(&self) -> u64 {
        self.counts.lock().moves
    }

    /// Whether memory has moved since there were `moves`. It waits until that is known.
    pub(super) fn any_since(&self, moves: u64) -> bool {
        let known = |counts: &mut Counts| counts.moves != moves || counts.under_way == 0;
        self.counts.lock_when(&self.ended, known).moves != moves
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
