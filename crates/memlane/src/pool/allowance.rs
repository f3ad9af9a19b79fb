//! How much a pool may cache.
//!
//! By default that is a modest share of the memory, so that a large buffer goes straight back to the
//! driver, for other libraries to use. But a program that takes and drops more than that at every step
//! would pay the driver each time. So when memory is asked for again soon after it was given back, the
//! allowance grows by as much. It shrinks again once that memory lies idle. A limit that the user has
//! set never changes.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::arena::IDLE_PERIODS;
use crate::sync::Mutex;

/// How often the use of the cache is reviewed, while anything has been learnt.
pub(super) const PERIOD: Duration = Duration::from_millis(500);
/// Memory that is asked for again within this time would not have gone idle, had it been kept.
const SOON: Duration = PERIOD.saturating_mul(IDLE_PERIODS as u32);
/// After this many periods with no more cached than the limit, all that was learnt is forgotten.
const MAX_CALM_PERIODS: usize = 20;

#[derive(Debug)]
pub(super) struct Allowance {
    limit: AtomicUsize,
    /// What is allowed beyond the limit. It changes only under the lock.
    learnt: AtomicUsize,
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    /// Whether the user has set the limit.
    fixed: bool,
    /// The bytes that were lately given back and not yet asked for again, and when that last changed.
    returned: Option<(usize, Instant)>,
    calm_periods: usize,
}

impl History {
    fn lately_returned(&self) -> usize {
        self.returned.filter(|(_, when)| when.elapsed() < SOON).map_or(0, |(bytes, _)| bytes)
    }
}

/// Blocks do not fall in the same places at each step, so a little more is kept than was missed.
fn with_margin(bytes: usize) -> usize {
    bytes + bytes / 8
}

impl Allowance {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit: limit.into(), learnt: 0.into(), history: Mutex::default() }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.limit.load(Relaxed).saturating_add(self.learnt.load(Relaxed))
    }

    pub(super) fn has_learnt(&self) -> bool {
        self.learnt.load(Relaxed) > 0
    }

    /// Sets a limit that holds whatever the program does.
    pub(super) fn fix(&self, limit: usize) {
        let mut history = self.history.lock();
        history.fixed = true;
        self.limit.store(limit, Relaxed);
        self.learnt.store(0, Relaxed);
    }

    /// Notes memory that left the cache for want of allowance.
    pub(super) fn note_returned(&self, bytes: usize) {
        let mut history = self.history.lock();
        history.returned = Some((history.lately_returned().saturating_add(bytes), Instant::now()));
    }

    /// Notes memory that the cache could not supply. Returns whether the allowance grew.
    pub(super) fn note_missed(&self, bytes: usize) -> bool {
        let mut history = self.history.lock();
        let returned = history.lately_returned();
        let again = if history.fixed { 0 } else { bytes.min(returned) };
        if again > 0 {
            (history.returned, history.calm_periods) =
                (Some((returned - again, Instant::now())), 0);
            self.learnt
                .store(self.learnt.load(Relaxed).saturating_add(with_margin(again)), Relaxed);
        }
        again > 0
    }

    /// Ends a period in which at most `most` bytes were spare, and after which `idle` have long lain
    /// unused. Returns whether those should go back.
    pub(super) fn review(&self, most: usize, idle: usize) -> bool {
        let (mut history, limit) = (self.history.lock(), self.limit());
        history.calm_periods = if most > limit { 0 } else { history.calm_periods + 1 };
        let unlearnt = match history.calm_periods {
            MAX_CALM_PERIODS.. => usize::MAX,
            _ if idle > limit => with_margin(idle),
            _ => 0,
        };
        self.learnt.store(self.learnt.load(Relaxed).saturating_sub(unlearnt), Relaxed);
        idle > limit
    }

    pub(super) fn forget(&self) {
        let _history = self.history.lock();
        self.learnt.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_learnt_is_forgotten_once_the_program_has_long_done_without_it() {
        let allowance = Allowance::new(100);
        assert!(!allowance.note_missed(800), "nothing was given back yet");
        allowance.note_returned(800);
        assert!(allowance.note_missed(800));
        for _ in 0..2 * MAX_CALM_PERIODS {
            assert!(!allowance.review(800, 0) && allowance.bytes() >= 900);
        }
        (0..MAX_CALM_PERIODS).for_each(|_| assert!(!allowance.review(100, 100)));
        assert_eq!(allowance.bytes(), 100);
    }
}
