//! Wakes the futures that wait for one timeline's events.
//!
//! One thread waits for the events in the order in which they were recorded, those that nobody
//! awaits yet included. So it is never stuck on a late event when an early one is wanted. Wakers are
//! user code, and are cloned, woken and dropped with no lock held.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use memlane_core::Result;
use smallvec::SmallVec;

use crate::backend::{Fence, Queue, Waiting};
use crate::lock::Lock;
use crate::threads::{self, Courier};

/// An event that futures can wait for.
pub(crate) struct Signal {
    pub(crate) fence: Fence,
    /// Its position among its timeline's signals.
    serial: u64,
    audience: Lock<Audience>,
}

#[derive(Default)]
struct Audience {
    /// How the thread's wait ended.
    outcome: Option<Result<()>>,
    wakers: SmallVec<[(Ticket, Waker); 1]>,
    tickets: u64,
}

/// Tells one future's waker from the others on a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(u64);

#[derive(Debug)]
pub(crate) struct Waiter {
    /// The last serial. It is locked while recording, so that serials are in the queue's order.
    recorded: Lock<u64>,
    /// The signals that the thread has not been given, by serial.
    unwatched: Lock<VecDeque<(u64, Weak<Signal>)>>,
    pub(super) thread: Courier,
}

impl Waiter {
    pub(super) fn new() -> Self {
        Self {
            recorded: Lock::default(),
            unwatched: Lock::default(),
            thread: Courier::new("waiter"),
        }
    }

    /// Records a signal on `queue`, which is the timeline's.
    pub(crate) fn record(&self, queue: &Queue) -> Result<Arc<Signal>> {
        let mut serial = self.recorded.lock();
        let fence = queue.record(Waiting::Asleep)?;
        *serial += 1;
        let signal = Arc::new(Signal { fence, serial: *serial, audience: Lock::default() });
        let mut unwatched = self.unwatched.lock();
        if unwatched.len() == unwatched.capacity() {
            unwatched.retain(|(_, signal)| signal.strong_count() > 0);
            // With as much room again, sweeping costs a constant for each signal.
            let live = unwatched.len();
            unwatched.reserve(live);
        }
        unwatched.push_back((*serial, Arc::downgrade(&signal)));
        Ok(signal)
    }

    /// Has `waker` woken once `signal` is passed, in place of the one that `ticket` stands for.
    pub(crate) fn watch(
        &self,
        signal: &Signal,
        ticket: &mut Option<Ticket>,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        signal.leave(ticket);
        self.hand_over(signal.serial)?;
        let waker = waker.clone();
        let mut audience = signal.audience.lock();
        if let Some(outcome) = audience.outcome.clone() {
            return Poll::Ready(outcome);
        }
        audience.tickets += 1;
        let new = *ticket.insert(Ticket(audience.tickets));
        audience.wakers.push((new, waker));
        Poll::Pending
    }

    /// Gives the thread every signal up to `last`.
    fn hand_over(&self, last: u64) -> Result<()> {
        let mut unwatched = self.unwatched.lock();
        let count = unwatched.partition_point(|&(serial, _)| serial <= last);
        if count > 0 {
            let mut inbox = self.thread.inbox()?;
            for (_, signal) in unwatched.drain(..count) {
                inbox.push(Box::new(move || signal.upgrade().map_or((), Signal::wait_and_wake)));
            }
        }
        Ok(())
    }
}

impl Signal {
    /// Takes back the waker that `ticket` stands for, if any.
    pub(crate) fn leave(&self, ticket: &mut Option<Ticket>) {
        let Some(ticket) = ticket.take() else { return };
        let mut audience = self.audience.lock();
        let index = audience.wakers.iter().position(|&(other, _)| other == ticket);
        let waker = index.map(|index| audience.wakers.swap_remove(index));
        drop(audience);
        drop(waker);
    }

    fn wait_and_wake(self: Arc<Self>) {
        let outcome = self.fence.synchronize();
        let mut audience = self.audience.lock();
        audience.outcome = Some(outcome);
        let wakers = std::mem::take(&mut audience.wakers);
        drop(audience);
        // A woken task may end the process, which this thread must not meet inside the driver.
        drop(self);
        wakers.into_iter().for_each(|(_, waker)| threads::wake(waker));
    }
}
