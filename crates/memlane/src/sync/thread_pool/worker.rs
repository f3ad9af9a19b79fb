//! One thread's part in a job, the caller's or a helper's.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::contention::HOST;
use super::job_queue::{Job, JobQueue};

/// Why a helper returns from its job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    OutOfWork,
    Surplus,
    ToNap,
}

pub(crate) struct Worker<'a> {
    /// `None` if the caller works alone.
    job: Option<(&'a JobQueue, &'a Job)>,
    joined: Instant,
    stalls_before: u64,
    pub(super) exit: Exit,
}

impl<'a> Worker<'a> {
    pub(super) fn new(job: Option<(&'a JobQueue, &'a Job)>) -> Self {
        Self { job, joined: Instant::now(), stalls_before: HOST.stalls(), exit: Exit::OutOfWork }
    }

    /// The helpers on the job now.
    pub(crate) fn helpers(&self) -> usize {
        self.job.map_or(0, |(_, job)| job.present.load(Relaxed))
    }

    /// Sets how many helpers the job can use, up to the number that it began with. Each that returns
    /// for want of work lowers that, so call this again when there is more.
    ///
    /// Hold no lock: a helper that this wakes may take the caller's core.
    pub(crate) fn want_helpers(&self, wanted: usize) {
        if let Some((queue, job)) = self.job
            && job.wanted.load(Relaxed) != wanted
        {
            job.wanted.store(wanted, Relaxed);
            queue.rebalance();
        }
    }

    /// Whether this helper is one more than the job's share. If so it must return at once.
    pub(crate) fn must_leave(&mut self) -> bool {
        let is_surplus = self.job.is_some_and(|(_, job)| {
            let leave = |present: usize| (present > job.share.load(Relaxed)).then(|| present - 1);
            job.present.fetch_update(Relaxed, Relaxed, leave).is_ok()
        });
        if is_surplus {
            self.exit = Exit::Surplus;
        }
        is_surplus
    }

    /// Has this helper, which must return at once, sleep for a moment and then come back by itself.
    /// Meanwhile it is not on the job, so the caller never waits for it to wake.
    pub(crate) fn nap(&mut self) {
        self.exit = Exit::ToNap;
    }

    /// Reports the time of a step that never sleeps, and takes far less than a millisecond. This is how
    /// the pool learns that the host is busy.
    pub(crate) fn note_step(&self, took: Duration) {
        if self.job.is_some() {
            HOST.note_step(took);
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        if self.job.is_some() {
            HOST.note_work(self.joined.elapsed(), self.stalls_before);
        }
    }
}
