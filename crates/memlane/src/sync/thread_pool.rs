//! A pool of threads that help a caller with its job.
//!
//! The caller puts the job on a queue and works on it itself, so it makes progress even when every
//! helper is busy or none can start. Helpers start on first use and sleep when idle. A job may borrow
//! from the caller's stack, because every helper has left it before [`ThreadPool::run`] returns, even
//! on a panic.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Backoff, Mutex, threads};
use crate::os::{self, Process};

/// More threads than this add nothing to a PCIe 5 link.
const DEFAULT_MAX_THREADS: usize = 16;
/// How long a thread spins before it sleeps. Waking costs about as much.
const SPIN_TIMEOUT: Duration = Duration::from_micros(100);
/// How many more helpers each helper wakes.
const FAN_OUT: usize = 3;

type Task<'a> = &'a (dyn Fn() + Sync);
/// Asks for so many more helpers.
type RequestHelpers<'a> = &'a dyn Fn(usize);

struct Job {
    /// Valid until the job is off the queue and `running` is 0.
    task: Task<'static>,
    running: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    finished: Condvar,
}

#[derive(Default)]
struct QueueState {
    /// Jobs, and how many more helpers each wants.
    offers: VecDeque<(Arc<Job>, usize)>,
    closed: bool,
}

#[derive(Default)]
struct JobQueue {
    state: Mutex<QueueState>,
    /// The number of offers, for polling it without the lock.
    offered: AtomicUsize,
    posted: Condvar,
}

pub(crate) struct ThreadPool {
    queue: Arc<JobQueue>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// The most threads on one job, the caller's included.
    max_threads: AtomicUsize,
    cores: usize,
    last_asked: Mutex<Option<Instant>>,
    process: Process,
}

impl ThreadPool {
    pub(crate) fn new() -> Self {
        let cores = os::cores();
        Self {
            queue: Arc::default(),
            threads: Mutex::default(),
            max_threads: AtomicUsize::new(cores.min(DEFAULT_MAX_THREADS)),
            cores,
            last_asked: Mutex::default(),
            process: Process::current(),
        }
    }

    pub(crate) fn max_threads(&self) -> usize {
        self.max_threads.load(Relaxed)
    }

    pub(crate) fn set_max_threads(&self, threads: usize) {
        self.max_threads.store(threads.clamp(1, self.cores), Relaxed);
    }

    /// Whether this was last asked so lately that helpers, once woken, would stay awake until the
    /// next time.
    pub(crate) fn is_asked_often(&self) -> bool {
        let now = Instant::now();
        self.last_asked.lock().replace(now).is_some_and(|last| now - last < SPIN_TIMEOUT)
    }

    /// Runs `own` here, while up to `threads - 1` helpers each run `shared`. None may come. `own` is
    /// given a function that asks for that many more, in place of those that have returned.
    pub(crate) fn run(
        &self,
        threads: usize,
        shared: Task<'_>,
        own: &mut dyn FnMut(RequestHelpers<'_>),
    ) {
        let helpers = threads.min(self.max_threads()).saturating_sub(1);
        if helpers == 0 {
            return own(&|_| {});
        }
        self.start(helpers);
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes. Helpers call the task only while counted in
            // `running`, and nothing between here and the end of `withdraw` unwinds.
            task: unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(shared) },
            running: AtomicUsize::new(0),
            panic: Mutex::default(),
            finished: Condvar::new(),
        });
        let request_helpers = |helpers: usize| {
            self.queue.edit(|state| state.offers.push_back((Arc::clone(&job), helpers)));
            (0..helpers.div_ceil(2 * FAN_OUT)).for_each(|_| self.queue.posted.notify_one());
        };
        request_helpers(helpers);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| own(&request_helpers)));
        let helper_panic = self.withdraw(&job);
        if let Some(payload) = outcome.err().or(helper_panic) {
            panic::resume_unwind(payload);
        }
    }

    /// Calls `task` once with each index below `count`, on as many threads as help.
    pub(crate) fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let next = AtomicUsize::new(0);
        let drain = || {
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                .take_while(|&index| index < count)
                .for_each(task);
        };
        self.run(count, &drain, &mut |_| drain());
    }

    /// Calls `task` once with each chunk of `bytes` and its offset, on as many threads as help.
    pub(crate) fn for_each_chunk(
        &self,
        bytes: &mut [u8],
        chunk: usize,
        task: &(dyn Fn(usize, &mut [u8]) + Sync),
    ) {
        let chunks: Vec<Mutex<&mut [u8]>> = bytes.chunks_mut(chunk).map(Mutex::new).collect();
        self.for_each(chunks.len(), &|index| task(index * chunk, &mut chunks[index].lock()));
    }

    fn start(&self, helpers: usize) {
        let mut threads = self.threads.lock();
        while threads.len() < helpers {
            let queue = Arc::clone(&self.queue);
            match threads::spawn("worker", Box::new(move || queue.serve())) {
                Ok(thread) => threads.push(thread),
                Err(_) => break,
            }
        }
    }

    /// Takes the job off the queue and waits for its helpers. Returns the panic of one, if any.
    fn withdraw(&self, job: &Arc<Job>) -> Option<Box<dyn Any + Send>> {
        self.queue.edit(|state| state.offers.retain(|(other, _)| !Arc::ptr_eq(other, job)));
        let done = || job.running.load(Acquire) == 0;
        Backoff::spin(SPIN_TIMEOUT, done);
        job.panic.lock_when(&job.finished, |_| done()).take()
    }
}

impl JobQueue {
    fn edit(&self, change: impl FnOnce(&mut QueueState)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.offered.store(state.offers.len(), Relaxed);
    }

    fn serve(&self) {
        while let Some(job) = self.take_job() {
            let outcome = panic::catch_unwind(AssertUnwindSafe(job.task));
            let mut panic = job.panic.lock();
            if let Err(payload) = outcome {
                panic.get_or_insert(payload);
            }
            job.running.fetch_sub(1, Release);
            drop(panic);
            job.finished.notify_one();
            Backoff::spin(SPIN_TIMEOUT, || self.offered.load(Relaxed) > 0);
        }
    }

    fn take_job(&self) -> Option<Arc<Job>> {
        let mut state =
            self.state.lock_when(&self.posted, |state| state.closed || !state.offers.is_empty());
        let (job, wanted) = state.offers.pop_front()?;
        job.running.fetch_add(1, Relaxed);
        if wanted > 1 {
            state.offers.push_back((Arc::clone(&job), wanted - 1));
        }
        let more: usize = state.offers.iter().map(|(_, wanted)| wanted).sum();
        self.offered.store(state.offers.len(), Relaxed);
        drop(state);
        // Helpers wake each other, as a tree, so the caller pays for few wake-ups.
        (0..more.min(FAN_OUT)).for_each(|_| self.posted.notify_one());
        Some(job)
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let threads = std::mem::take(self.threads.get_mut());
        if !self.process.is_current() {
            return std::mem::forget(threads);
        }
        self.queue.edit(|state| state.closed = true);
        self.queue.posted.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_index_runs_once() {
        let hits: Vec<AtomicUsize> = (0..1000).map(|_| AtomicUsize::new(0)).collect();
        ThreadPool::new().for_each(hits.len(), &|index| {
            hits[index].fetch_add(1, Relaxed);
        });
        assert!(hits.iter().all(|hit| hit.load(Relaxed) == 1));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_workers_go_on() {
        let pool = ThreadPool::new();
        let failing = || pool.for_each(100, &|index| assert_ne!(index, 50));
        assert!(panic::catch_unwind(AssertUnwindSafe(failing)).is_err());
        let sum = AtomicUsize::new(0);
        pool.for_each(10, &|index| {
            sum.fetch_add(index, Relaxed);
        });
        assert_eq!(sum.into_inner(), 45);
    }
}
