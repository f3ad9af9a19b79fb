//! Wakes the futures that wait for one timeline's events.
//!
//! One thread waits for the events in the order in which they were recorded, even those that nobody
//! awaits yet. If it took them in the order of awaiting, it could be blocked on a late event while a
//! task wants an early one that has long completed.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use memlane_core::Result;

use crate::backend::{Fence, Queue, Waiting};

use crate::sync::{Mutex, Oneshot, SerialQueue, WakerKey};

/// An event that futures can wait for.
pub(crate) struct Signal {
    pub(crate) fence: Fence,
    /// Its position among its timeline's signals.
    serial: u64,
    /// How the thread's wait ended.
    pub(crate) outcome: Oneshot<Result<()>>,
}

#[derive(Debug)]
pub(crate) struct Waiter {
    /// The last serial. It is locked while recording, so that serials are in the queue's order.
    recorded: Mutex<u64>,
    /// The signals that the thread has not been given, by serial.
    unwatched: Mutex<VecDeque<(u64, Weak<Signal>)>>,
    pub(super) thread: SerialQueue,
}

impl Waiter {
    pub(super) fn new() -> Self {
        Self {
            recorded: Mutex::default(),
            unwatched: Mutex::default(),
            thread: SerialQueue::new("waiter"),
        }
    }

    /// Records a signal on `queue`, which is the timeline's.
    pub(crate) fn record(&self, queue: &Queue, waiting: Waiting) -> Result<Arc<Signal>> {
        let mut serial = self.recorded.lock();
        let fence = queue.record(waiting)?;
        *serial += 1;
        let signal = Arc::new(Signal { fence, serial: *serial, outcome: Oneshot::new() });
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

    /// Has `waker` woken once `signal` is passed, in place of the one that `key` stands for.
    pub(crate) fn watch(
        &self,
        signal: &Signal,
        key: &mut Option<WakerKey>,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        self.hand_over(signal.serial)?;
        signal.outcome.poll(key, waker, |outcome| outcome.clone())
    }

    /// Gives the thread every signal up to `last`.
    fn hand_over(&self, last: u64) -> Result<()> {
        let mut unwatched = self.unwatched.lock();
        let count = unwatched.partition_point(|&(serial, _)| serial <= last);
        if count > 0 {
            let mut submitter = self.thread.submitter()?;
            for (_, signal) in unwatched.drain(..count) {
                submitter
                    .push(Box::new(move || signal.upgrade().map_or((), Signal::wait_and_wake)));
            }
        }
        Ok(())
    }
}

impl Signal {
    fn wait_and_wake(self: Arc<Self>) {
        let wake = self.outcome.set(self.fence.synchronize());
        // A woken task may end the process, which this thread must not meet inside the driver.
        drop(self);
        wake();
    }
}
