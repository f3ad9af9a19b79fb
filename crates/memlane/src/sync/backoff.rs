//! Passing the time while polling for something that no condition variable announces.
//!
//! Spinning notices a change soonest, but keeps a core from other threads; sleeping is the reverse.
//! So a wait spins first and then sleeps. It never yields: where another thread wants the core, that gives
//! it away for a whole time slice, and where none does, it is only a slower spin.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};
use std::{hint, thread};

const MIN_SLEEP: Duration = Duration::from_micros(20);
const MAX_SLEEP: Duration = Duration::from_millis(2);

/// One wait, which began when this was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    start: Instant,
    spin: Duration,
}

impl Backoff {
    /// Spins for `spin`, and then sleeps. `Duration::MAX` is for ever.
    pub(crate) fn new(spin: Duration) -> Self {
        Self { start: Instant::now(), spin }
    }

    /// Spins until `ready` holds or `timeout` has passed, and returns whether it held. It is for
    /// a caller that blocks next, and would pay about `timeout` for being woken.
    pub(crate) fn spin(timeout: Duration, mut ready: impl FnMut() -> bool) -> bool {
        let start = Instant::now();
        while !ready() {
            if start.elapsed() >= timeout {
                return false;
            }
            hint::spin_loop();
        }
        true
    }

    pub(crate) fn spinning_at_most(self, spin: Duration) -> Self {
        Self { spin: self.spin.min(spin), ..self }
    }

    /// How long to sleep next, or `None` while it is better to spin.
    pub(crate) fn next_sleep(&self) -> Option<Duration> {
        let waited = self.start.elapsed();
        // Oversleeping then costs only a small share of the whole wait.
        (waited >= self.spin).then(|| (waited / 8).clamp(MIN_SLEEP, MAX_SLEEP))
    }

    /// Lets a moment pass. Call it each time that a poll finds nothing.
    pub(crate) fn snooze(&self) {
        self.next_sleep().map_or_else(hint::spin_loop, thread::sleep);
    }
}
