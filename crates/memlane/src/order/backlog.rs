//! Holds back a caller that runs far ahead of its stream, where the driver would queue without end.
//!
//! Once much work is not known to have finished, an event (a *checkpoint*) is recorded at intervals.
//! When several are outstanding, callers wait for the oldest. The bound is high because a program
//! may hold a stream up on purpose, queue its work, and only then let it go.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::Timeline;
use super::timeline::Mark;
use crate::sync::{Mutex, threads};

/// The submissions between two checkpoints.
const INTERVAL: u64 = 1 << 14;
/// So a caller waits only while at least 65,536 submissions do, and never more than 81,920 do.
const MAX_CHECKPOINTS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The count from which callers must look at the checkpoints.
    due: AtomicU64,
    checkpoints: Mutex<VecDeque<Mark>>,
}

impl Timeline {
    /// Call this before submitting, with no lock held.
    #[inline]
    pub(crate) fn wait_for_room(&self) -> Result<()> {
        let has_room = self.queue.gate.capabilities.bounded_queues
            || self.submitted() < self.backlog.due.load(Relaxed);
        if has_room { Ok(()) } else { self.hold_back() }
    }

    #[cold]
    fn hold_back(&self) -> Result<()> {
        while threads::may_wait() {
            let (mut checkpoints, completed) = (self.backlog.checkpoints.lock(), self.completed());
            checkpoints.retain(|checkpoint| checkpoint.count > completed);
            let due = checkpoints.back().map_or(completed, |last| last.count) + INTERVAL;
            if checkpoints.len() > MAX_CHECKPOINTS {
                let oldest = checkpoints[0].clone();
                drop(checkpoints);
                self.wait_for_mark(&oldest)?;
            } else if self.submitted() >= due {
                checkpoints.push_back(self.mark()?);
            } else {
                self.backlog.due.store(due, Relaxed);
                break;
            }
        }
        Ok(())
    }
}
