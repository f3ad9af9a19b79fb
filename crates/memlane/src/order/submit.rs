//! The one function that starts work.

use std::ops::Range;
use std::sync::Arc;

use memlane_core::Result;

use super::{Timeline, Tracker};
use crate::backend::Queue;

/// Enqueues ops. It runs no user code.
pub(crate) type Work<'a> = &'a mut dyn FnMut(&Queue) -> Result<()>;

/// What a piece of work does to one allocation.
#[derive(Clone, Debug)]
pub(crate) struct Access<'a> {
    pub(crate) tracker: &'a Tracker,
    pub(crate) range: Range<usize>,
    pub(crate) write: bool,
}

/// Makes the queue wait for overlapping uses on other timelines where either side writes, lets
/// `work` enqueue, and stamps the accesses. They are stamped even if `work` fails, since part of it
/// may be running.
#[inline]
pub(crate) fn submit<'a>(
    timeline: &Arc<Timeline>,
    accesses: impl Iterator<Item = Access<'a>> + Clone,
    work: Work<'_>,
) -> Result<()> {
    let queue = timeline.open()?;
    queue.check_not_captured()?;
    for access in accesses.clone() {
        if !access.tracker.is_clear(timeline.id, access.write) {
            wait_for_conflicts(timeline, &access)?;
        }
    }
    let outcome = work(&queue);
    let count = timeline.advance();
    for access in accesses {
        access.tracker.stamp(timeline, count, &access.range, access.write);
    }
    outcome
}

#[inline(never)]
fn wait_for_conflicts(timeline: &Timeline, access: &Access<'_>) -> Result<()> {
    let conflicts = |earlier_writes: bool| {
        #[cfg(feature = "unstable-testing")]
        {
            use crate::testing::Safeguard::{WaitForReads, WaitForWrites};
            let safeguard = if earlier_writes { WaitForWrites } else { WaitForReads };
            if timeline.queue.gate.hooks.is_disabled(safeguard) {
                return false;
            }
        }
        earlier_writes || access.write
    };
    let earlier = access.tracker.overlapping(&access.range, conflicts);
    earlier.results.iter().try_for_each(|stamp| timeline.wait_for(stamp))?;
    earlier.others.iter().try_for_each(|stamp| timeline.wait_for_end(stamp))
}
