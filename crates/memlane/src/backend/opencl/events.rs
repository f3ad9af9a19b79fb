//! Events, and how a thread passes the time until one completes.
//!
//! OpenCL has no scheduling flags. Where the driver's own wait is not the kind that was asked for,
//! the event is polled first. Every wait still ends in the driver's, which makes writes visible.

use std::ptr;
use std::time::Duration;

use memlane_core::opencl::{Event, Queue};
use memlane_core::{ContextFlags, Result};

use super::Session;
use crate::backend::{EventId, Waiting};
use crate::sync::Backoff;

/// Set in the id of an event that is waited for [asleep](Waiting::Asleep). A handle points at a
/// table of functions, so it is even.
const ASLEEP: usize = 1;

#[inline]
pub(super) fn event(id: EventId) -> Event {
    Event::from_raw(ptr::with_exposed_provenance_mut(id.0 & !ASLEEP))
}

pub(super) fn waiting(id: EventId) -> Waiting {
    if id.0 & ASLEEP == 0 { Waiting::Scheduled } else { Waiting::Asleep }
}

/// # Safety
/// The queue is live.
pub(super) unsafe fn record(queue: Queue, waiting: Waiting) -> Result<EventId> {
    // SAFETY: the caller's promise, and the marker is new.
    unsafe {
        let marker = queue.marker()?;
        queue.flush().inspect_err(|_| drop(marker.release()))?;
        let tag = if waiting == Waiting::Asleep { ASLEEP } else { 0 };
        Ok(EventId(marker.as_raw().expose_provenance() | tag))
    }
}

/// Only a queue that was made for profiling notes times, and it does so for every command, at a
/// cost. So the event is a wait for the marker, on a profiling queue that is made just for it.
///
/// # Safety
/// The queue is live, and of the session.
pub(super) unsafe fn record_timed(session: &Session, queue: Queue) -> Result<EventId> {
    // SAFETY: the caller's promise. Each new handle is released once, but for the one returned.
    unsafe {
        let clock = Queue::create_profiling(session.context, session.device)?;
        let timed = record(queue, Waiting::Scheduled).and_then(|marker| {
            clock
                .wait_for(event(marker))
                .and_then(|wait| wait.release())
                .and(event(marker).release())?;
            record(clock, Waiting::Asleep)
        });
        // A failure leaks the queue.
        let _ = clock.release();
        timed
    }
}

/// Whether the event has completed, in which case what came before it can be read.
///
/// # Safety
/// The event is live.
pub(super) unsafe fn poll(event: Event) -> Result<bool> {
    // SAFETY: the caller's promise.
    unsafe { if event.is_complete()? { event.wait().map(|()| true) } else { Ok(false) } }
}

/// What a waiting thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    /// Leaves it to the driver.
    Driver,
    Spin,
    Yield,
    Sleep,
}

impl Pause {
    /// The pause for each kind of [`Waiting`].
    pub(super) fn choose(flags: ContextFlags, driver_spins: bool) -> [Self; 2] {
        let (spinning, asleep) =
            if driver_spins { (Self::Driver, Self::Sleep) } else { (Self::Spin, Self::Driver) };
        let scheduled = if flags.contains(ContextFlags::SCHED_BLOCKING_SYNC) {
            asleep
        } else if flags.contains(ContextFlags::SCHED_YIELD) {
            Self::Yield
        } else if flags.contains(ContextFlags::SCHED_SPIN) {
            spinning
        } else {
            Self::Driver
        };
        [scheduled, asleep]
    }

    /// # Safety
    /// The event is live, and its queue was flushed.
    pub(super) unsafe fn wait(self, event: Event) -> Result<()> {
        let backoff = Backoff::new(Duration::ZERO);
        // SAFETY: the caller's promise. The wait below reports a failure.
        while !matches!(self, Self::Driver) && matches!(unsafe { event.is_complete() }, Ok(false)) {
            match self {
                Self::Yield => std::thread::yield_now(),
                Self::Sleep => backoff.snooze(),
                Self::Spin | Self::Driver => std::hint::spin_loop(),
            }
        }
        // SAFETY: the caller's promise.
        unsafe { event.wait() }
    }

    /// # Safety
    /// The queue is live.
    pub(super) unsafe fn finish(self, queue: Queue) -> Result<()> {
        // SAFETY: the caller's promise, and the marker is ours until it is released.
        unsafe {
            // Without a marker the wait must still happen.
            if self != Self::Driver
                && let Ok(id) = record(queue, Waiting::Scheduled)
            {
                return self.wait(event(id)).and(event(id).release());
            }
            queue.finish()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_should_sleep_is_never_left_to_a_driver_that_spins() {
        let blocking = ContextFlags::SCHED_BLOCKING_SYNC;
        assert_eq!(Pause::choose(blocking, true), [Pause::Sleep; 2]);
        assert_eq!(Pause::choose(blocking, false), [Pause::Driver; 2]);
        assert_eq!(Pause::choose(ContextFlags::default(), true), [Pause::Driver, Pause::Sleep]);
    }
}
