//! The jobs of the whole process, and how the helpers are divided among them.
//!
//! Each job says how many helpers it wants. The cores that no caller is on are shared out evenly among
//! the jobs, so the threads at work never outnumber the cores. A helper joins a job that has fewer than
//! its share, and leaves one that has more.

#![forbid(unsafe_code)]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::contention::HOST;
use super::worker::Exit;
use super::{SPIN_TIMEOUT, Task, Worker};
use crate::sync::{Backoff, Mutex, SpinGuard, SpinLock};

/// How many more helpers each helper wakes.
const FAN_OUT: usize = 3;
/// See [`Worker::nap`]. It is well under the time that PCIe takes for all of a transfer's slots.
const NAP: Duration = Duration::from_micros(200);

pub(super) struct Job {
    /// Valid until the job is off the queue and `running` is 0.
    task: Task<'static>,
    pub(super) wanted: AtomicUsize,
    /// As many of those as are its fair part.
    pub(super) share: AtomicUsize,
    /// The helpers that count against the share. One that has decided to leave no longer does.
    pub(super) present: AtomicUsize,
    running: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    finished: Condvar,
}

impl Job {
    pub(super) fn new(task: Task<'static>, wanted: usize) -> Arc<Self> {
        Arc::new(Self {
            task,
            wanted: wanted.into(),
            share: 0.into(),
            present: 0.into(),
            running: 0.into(),
            panic: Mutex::default(),
            finished: Condvar::new(),
        })
    }

    fn vacancies(&self) -> usize {
        self.share.load(Relaxed).saturating_sub(self.present.load(Relaxed))
    }
}

/// A helper, for waking it.
struct Sleeper {
    thread: Thread,
    woken_at: SpinLock<Option<Instant>>,
}

impl Sleeper {
    fn wake(&self) {
        *self.woken_at.lock() = Some(Instant::now());
        self.thread.unpark();
    }

    fn sleep(&self) {
        loop {
            thread::park();
            if let Some(woken_at) = self.woken_at.lock().take() {
                // On an idle core a thread runs as soon as it is woken.
                return HOST.note_step(woken_at.elapsed());
            }
        }
    }
}

#[derive(Default)]
struct State {
    jobs: Vec<Arc<Job>>,
    /// The last to fall asleep is woken first, since its core and caches are the warmest.
    sleeping: Vec<Arc<Sleeper>>,
    /// The helpers that have been woken, and have yet to run.
    waking: usize,
    closed: bool,
}

#[derive(Default)]
pub(super) struct JobQueue {
    /// Threads that slept on a mutex would wake each other in a chain, and on a busy host each would first
    /// wait for a core.
    state: SpinLock<State>,
    /// Copies of what the lock guards, for polling.
    vacancies: AtomicUsize,
    jobs: AtomicUsize,
    /// The helpers that poll `vacancies` or take a nap, and so need no waking.
    returning: AtomicUsize,
    pub(super) cores: AtomicUsize,
}

impl JobQueue {
    /// The helpers that could be at work once a job that wants so many is posted.
    pub(super) fn helpers_needed_with(&self, wanted: usize) -> usize {
        let others = match self.jobs.load(Relaxed) {
            0 => 0,
            _ => self.state.lock().jobs.iter().map(|job| job.wanted.load(Relaxed)).sum(),
        };
        (wanted + others).min(self.cores.load(Relaxed) - 1)
    }

    pub(super) fn post(&self, job: &Arc<Job>) {
        self.edit(|jobs| jobs.push(Arc::clone(job)));
    }

    /// Divides the helpers again, after a job has changed what it wants.
    pub(super) fn rebalance(&self) {
        self.edit(|_| {});
    }

    /// Takes the job off the queue and waits for its helpers. Returns the panic of one, if any.
    pub(super) fn withdraw(&self, job: &Arc<Job>) -> Option<Box<dyn Any + Send>> {
        self.edit(|jobs| jobs.retain(|other| !Arc::ptr_eq(other, job)));
        let done = || job.running.load(Acquire) == 0;
        Backoff::spin(SPIN_TIMEOUT, done);
        job.panic.lock_when(&job.finished, |_| done()).take()
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let sleeping = std::mem::take(&mut state.sleeping);
        state.waking += sleeping.len();
        drop(state);
        sleeping.iter().for_each(|sleeper| sleeper.wake());
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Arc<Job>>)) {
        let mut state = self.state.lock();
        change(&mut state.jobs);
        self.jobs.store(state.jobs.len(), Relaxed);
        let spare_cores = self.cores.load(Relaxed).saturating_sub(state.jobs.len());
        divide(spare_cores, &state.jobs);
        self.announce(state);
    }

    /// Wakes helpers for the vacancies. Each wakes more in its turn, so the caller pays for few wake-ups.
    fn announce<'a>(&'a self, mut state: SpinGuard<'a, State>) {
        // On a busy host, each of them may first wait for a time slice.
        for _ in 0..if HOST.is_busy() { usize::MAX } else { FAN_OUT } {
            let vacancies: usize = state.jobs.iter().map(|job| job.vacancies()).sum();
            self.vacancies.store(vacancies, Relaxed);
            let needed = vacancies.saturating_sub(state.waking + self.returning.load(Relaxed));
            let Some(sleeper) = state.sleeping.pop_if(|_| needed > 0) else {
                return;
            };
            state.waking += 1;
            drop(state);
            sleeper.wake();
            state = self.state.lock();
        }
    }

    /// A helper's life.
    pub(super) fn serve(&self) {
        let sleeper =
            Arc::new(Sleeper { thread: thread::current(), woken_at: SpinLock::new(None) });
        let mut is_returning = false;
        while let Some(job) = self.take_job(&sleeper, is_returning) {
            let mut worker = Worker::new(Some((self, &job)));
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| (job.task)(&mut worker)));
            let exit = worker.exit;
            drop(worker);
            is_returning = exit == Exit::ToNap || (exit == Exit::OutOfWork && !HOST.is_busy());
            self.returning.fetch_add(usize::from(is_returning), Relaxed);
            match exit {
                Exit::OutOfWork => {
                    // Nobody should come in its place, until the job asks again.
                    let rest = job.present.fetch_sub(1, Relaxed) - 1;
                    job.wanted.fetch_min(rest, Relaxed);
                    job.share.fetch_min(rest, Relaxed);
                }
                Exit::ToNap => _ = job.present.fetch_sub(1, Relaxed),
                Exit::Surplus => {}
            }
            if let Err(payload) = outcome {
                job.panic.lock().get_or_insert(payload);
            }
            if job.running.fetch_sub(1, Release) == 1 {
                // The caller is now either asleep or yet to look.
                drop(job.panic.lock());
                job.finished.notify_one();
            }
            if self.jobs.load(Relaxed) > 1 {
                self.rebalance();
            }
            drop(job);
            if exit == Exit::ToNap {
                let start = Instant::now();
                thread::sleep(NAP);
                HOST.note_step(start.elapsed().saturating_sub(NAP));
            } else if is_returning {
                Backoff::spin(SPIN_TIMEOUT, || self.vacancies.load(Relaxed) > 0);
            }
        }
    }

    fn take_job(&self, sleeper: &Arc<Sleeper>, is_returning: bool) -> Option<Arc<Job>> {
        let mut state = self.state.lock();
        self.returning.fetch_sub(usize::from(is_returning), Relaxed);
        while !state.closed {
            let open = state.jobs.iter().filter(|job| job.vacancies() > 0);
            if let Some(job) = open.min_by_key(|job| job.present.load(Relaxed)).cloned() {
                job.present.fetch_add(1, Relaxed);
                job.running.fetch_add(1, Relaxed);
                self.announce(state);
                return Some(job);
            }
            self.vacancies.store(0, Relaxed);
            state.sleeping.push(Arc::clone(sleeper));
            drop(state);
            sleeper.sleep();
            state = self.state.lock();
            state.waking -= 1;
        }
        None
    }
}

/// Gives each job an equal part of `helpers`, and what one does not want to the others.
fn divide(mut helpers: usize, jobs: &[Arc<Job>]) {
    let mut wishes: smallvec::SmallVec<[_; 8]> =
        jobs.iter().map(|job| (job.wanted.load(Relaxed), job)).collect();
    wishes.sort_by_key(|&(wanted, _)| wanted);
    for (served, (wanted, job)) in wishes.into_iter().enumerate() {
        let share = wanted.min(helpers / (jobs.len() - served));
        job.share.store(share, Relaxed);
        helpers -= share;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(cores: usize, wanted: &[usize]) -> Vec<usize> {
        let queue = JobQueue::default();
        queue.cores.store(cores, Relaxed);
        let jobs: Vec<_> = wanted.iter().map(|&wanted| Job::new(&|_| {}, wanted)).collect();
        jobs.iter().for_each(|job| queue.post(job));
        jobs.iter().map(|job| job.share.load(Relaxed)).collect()
    }

    #[test]
    fn a_helper_comes_back_from_each_nap_unasked() {
        static VISITS: AtomicUsize = AtomicUsize::new(0);
        let queue = JobQueue::default();
        queue.cores.store(2, Relaxed);
        let task: Task<'_> = &|worker| {
            VISITS.fetch_add(1, Relaxed);
            worker.nap();
        };
        let (job, start) = (Job::new(task, 1), Instant::now());
        thread::scope(|scope| {
            scope.spawn(|| queue.serve());
            queue.post(&job);
            while VISITS.load(Relaxed) < 10 && start.elapsed() < Duration::from_secs(30) {
                thread::sleep(NAP);
            }
            queue.withdraw(&job);
            queue.close();
        });
        assert!(VISITS.load(Relaxed) >= 10);
        assert_eq!((job.present.load(Relaxed), queue.returning.into_inner()), (0, 0));
    }

    #[test]
    fn callers_and_helpers_share_the_cores_evenly() {
        assert_eq!(shares(16, &[15]), [15]);
        assert_eq!(shares(16, &[15; 4]), [3; 4]);
        assert_eq!(shares(16, &[15, 1, 15]), [6, 1, 6]);
        assert_eq!(shares(2, &[1; 4]), [0; 4]);
        assert_eq!(shares(64, &[15; 2]), [15; 2]);
    }
}
