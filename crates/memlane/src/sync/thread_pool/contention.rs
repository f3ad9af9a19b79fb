//! Learning whether other work competes for the cores.
//!
//! Where it does, the system takes a thread's core away for a time slice of some milliseconds, and a job
//! that waits for that thread is late by as much. That is many times the length of a short job.
//!
//! No system tells of this cheaply and truly: load averages are slow, and in a container they describe
//! other people's cores. So threads time themselves. Each stall is paid from an allowance that work
//! without stalls refills, and the host counts as busy once it is spent. Short jobs then run alone and
//! learn nothing, so the verdict lapses after a while, and the next job tests it again. A long job
//! without stalls ends it at once.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::sync::PerProcess;

/// A step that should take microseconds, and takes this long, was interrupted.
const MIN_STALL: Duration = Duration::from_millis(1);
/// The most that one stall costs, so that a single one never decides.
const MAX_STALL_MICROS: u64 = 3000;
const MAX_ALLOWANCE_MICROS: u64 = 8000;
/// Threads may lose their time divided by this.
const ALLOWANCE_DIVISOR: u64 = 24;
/// Work earns nothing if more stalls than this, on any threads, came during it.
const MAX_HICCUPS: u64 = 2;
/// How many jobs a first verdict lasts for. It may have come from a hiccup.
const FIRST_JOBS: usize = 32;
/// A verdict that is confirmed lasts for both of these, so that few calls and little time go on tests.
const REPEAT_JOBS: usize = 256;
const REPEAT_TIME: Duration = Duration::from_millis(250);

/// What the process has learnt, which outlasts its contexts.
pub(super) static HOST: Contention = Contention::new();

pub(super) struct Contention {
    allowance_micros: AtomicU64,
    stalls: AtomicU64,
    /// Whether the allowance has filled up since the last verdict.
    has_recovered: AtomicBool,
    is_busy: AtomicBool,
    verdict: PerProcess<Verdict>,
}

/// The host is busy until both have run out.
#[derive(Default)]
struct Verdict {
    jobs: usize,
    until: Option<Instant>,
}

impl Contention {
    const fn new() -> Self {
        Self {
            allowance_micros: AtomicU64::new(MAX_ALLOWANCE_MICROS),
            stalls: AtomicU64::new(0),
            has_recovered: AtomicBool::new(true),
            is_busy: AtomicBool::new(false),
            verdict: PerProcess::new(Verdict { jobs: 0, until: None }),
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    /// Counts a new job, as long as `weight` short ones, and returns whether it should expect stalls.
    pub(super) fn begin_job(&self, weight: usize) -> bool {
        if self.is_busy() {
            let mut verdict = self.verdict.lock();
            if verdict.jobs == 0 && verdict.until.is_none_or(|until| Instant::now() >= until) {
                self.is_busy.store(false, Relaxed);
            }
            verdict.jobs = verdict.jobs.saturating_sub(weight);
        }
        self.is_busy()
    }

    /// Notes the time of a step that takes far less than a time slice on a core of its own.
    #[inline]
    pub(super) fn note_step(&self, took: Duration) {
        if took >= MIN_STALL {
            self.note_stall(took);
        }
    }

    #[cold]
    fn note_stall(&self, took: Duration) {
        self.stalls.fetch_add(1, Relaxed);
        let cost = micros(took).min(MAX_STALL_MICROS);
        if self.change_allowance(|left| left.saturating_sub(cost)) > 0 {
            return;
        }
        let mut verdict = self.verdict.lock();
        let is_first = self.has_recovered.swap(false, Relaxed);
        let was_busy = self.is_busy.swap(true, Relaxed);
        // The stalls of one job come together, and do not confirm each other.
        *verdict = if is_first || (was_busy && verdict.jobs == FIRST_JOBS) {
            Verdict { jobs: FIRST_JOBS, until: None }
        } else {
            Verdict { jobs: REPEAT_JOBS, until: Some(Instant::now() + REPEAT_TIME) }
        };
    }

    /// All the stalls so far.
    pub(super) fn stalls(&self) -> u64 {
        self.stalls.load(Relaxed)
    }

    /// Notes how long a thread was on a job, which it joined after `stalls_before`.
    pub(super) fn note_work(&self, time: Duration, stalls_before: u64) {
        let is_full = self.allowance_micros.load(Relaxed) == MAX_ALLOWANCE_MICROS;
        if is_full || self.stalls() - stalls_before > MAX_HICCUPS {
            return;
        }
        let earned = micros(time) / ALLOWANCE_DIVISOR;
        let left = self.change_allowance(|left| (left + earned).min(MAX_ALLOWANCE_MICROS));
        if left == MAX_ALLOWANCE_MICROS {
            self.has_recovered.store(true, Relaxed);
            self.is_busy.store(false, Relaxed);
        }
    }

    fn change_allowance(&self, change: impl Fn(u64) -> u64) -> u64 {
        let (Ok(before) | Err(before)) =
            self.allowance_micros.fetch_update(Relaxed, Relaxed, |left| Some(change(left)));
        change(before)
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE: Duration = Duration::from_millis(3);

    fn jobs_alone(contention: &Contention) -> usize {
        (0..10 * REPEAT_JOBS).take_while(|_| contention.begin_job(1)).count()
    }

    #[test]
    fn rare_stalls_are_forgiven_however_long() {
        let contention = Contention::new();
        for _ in 0..100 {
            contention.note_step(Duration::from_secs(1));
            contention.note_work(Duration::from_millis(100), contention.stalls());
            assert!(!contention.begin_job(1));
        }
    }

    #[test]
    fn a_verdict_lapses_and_one_stall_then_brings_a_longer_one() {
        let contention = Contention::new();
        (0..15).for_each(|_| contention.note_step(SLICE));
        assert_eq!(jobs_alone(&contention), FIRST_JOBS);
        contention.note_step(SLICE);
        assert!(jobs_alone(&contention) >= REPEAT_JOBS);
    }

    #[test]
    fn a_long_job_ends_the_verdict_only_if_it_had_no_stalls() {
        let contention = Contention::new();
        (0..15).for_each(|_| contention.note_step(SLICE));
        contention.note_work(Duration::from_secs(1), 0);
        assert!(contention.begin_job(1));
        contention.note_work(Duration::from_secs(1), contention.stalls());
        contention.note_step(SLICE);
        assert!(!contention.begin_job(1));
    }
}
