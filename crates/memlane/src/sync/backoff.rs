//! Passing the time while polling for something that no condition variable announces.
//!
//! Spinning notices a change soonest, but keeps a core from other threads; sleeping is the reverse.
//! So a wait spins first, then yields, then sleeps, for as long as its caller chooses.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};
use std::{hint, thread};

const MIN_SLEEP: Duration = Duration::from_micros(20);
const MAX_SLEEP: Duration = Duration::from_millis(2);

/// One wait, which began when this was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    start: Instant,
    /// Both count from the start.
    spin_until: Duration,
    yield_until: Duration,
}

impl Backoff {
    /// Spins for `spin`, then yields for `yielding`, then sleeps. `Duration::MAX` is for ever.
    pub(crate) fn new(spin: Duration, yielding: Duration) -> Self {
        Self { start: Instant::now(), spin_until: spin, yield_until: spin.saturating_add(yielding) }
    }

    /// Spins until `ready` holds or `timeout` has passed, and returns whether it held. It is for
    /// a caller that blocks next, and would pay about `timeout` for being woken.
    pub(crate) fn spin(timeout: Duration, mut ready: impl FnMut() -> bool) -> bool {
        let backoff = Self::new(Duration::MAX, Duration::ZERO);
        while !ready() {
            if backoff.elapsed() >= timeout {
                return false;
            }
            backoff.snooze();
        }
        true
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Lets a moment pass. Call it each time that a poll finds nothing.
    pub(crate) fn snooze(&self) {
        match self.elapsed() {
            waited if waited < self.spin_until => hint::spin_loop(),
            waited if waited < self.yield_until => thread::yield_now(),
            // Oversleeping then costs only a small share of the whole wait.
            waited => thread::sleep((waited / 8).clamp(MIN_SLEEP, MAX_SLEEP)),
        }
    }
}
