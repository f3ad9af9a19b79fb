//! Threads that help a caller with one job.
//!
//! They start on first need and sleep when idle. A caller only ever offers work, so it makes
//! progress on its own thread when all are busy or none can start. Every helper has left the job
//! before [`Workers::run`] returns, even on a panic.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::lock::Lock;
use crate::os::{self, Process};

/// More threads than this add nothing to a PCIe 5 link.
const DEFAULT_MOST: usize = 16;
/// How long a thread watches for news before it sleeps. Waking costs about as much.
const WATCH: Duration = Duration::from_micros(100);
/// The helpers that each one wakes.
const FAN_OUT: usize = 3;

type Task<'a> = &'a (dyn Fn() + Sync);
/// Asks for so many more helpers.
type Recruit<'a> = &'a dyn Fn(usize);

struct Job {
    /// Valid until the job is off the board and `running` is 0.
    task: Task<'static>,
    running: AtomicUsize,
    panic: Lock<Option<Box<dyn Any + Send>>>,
    finished: Condvar,
}

#[derive(Default)]
struct Board {
    /// Jobs, and how many more helpers each wants.
    offers: VecDeque<(Arc<Job>, usize)>,
    closed: bool,
}

#[derive(Default)]
struct Hall {
    board: Lock<Board>,
    /// The board's length, for watching it without the lock.
    offered: AtomicUsize,
    posted: Condvar,
}

pub(crate) struct Workers {
    hall: Arc<Hall>,
    threads: Lock<Vec<JoinHandle<()>>>,
    /// The most threads on one job, the caller's included.
    most: AtomicUsize,
    cores: usize,
    last_asked: Lock<Option<Instant>>,
    process: Process,
}

impl Workers {
    pub(crate) fn new() -> Self {
        let cores = os::cores();
        Self {
            hall: Arc::default(),
            threads: Lock::default(),
            most: AtomicUsize::new(cores.min(DEFAULT_MOST)),
            cores,
            last_asked: Lock::default(),
            process: Process::current(),
        }
    }

    pub(crate) fn most(&self) -> usize {
        self.most.load(Relaxed)
    }

    pub(crate) fn set_most(&self, threads: usize) {
        self.most.store(threads.clamp(1, self.cores), Relaxed);
    }

    /// Whether this was last asked so lately that helpers, once woken, would stay awake until the
    /// next time.
    pub(crate) fn is_asked_often(&self) -> bool {
        let now = Instant::now();
        self.last_asked.lock().replace(now).is_some_and(|last| now - last < WATCH)
    }

    /// Runs `own` here, while up to `threads - 1` helpers each run `shared`. None may come. `own` is
    /// given a function that asks for that many more, in place of those that have returned.
    pub(crate) fn run(&self, threads: usize, shared: Task<'_>, own: &mut dyn FnMut(Recruit<'_>)) {
        let helpers = threads.min(self.most()).saturating_sub(1);
        if helpers == 0 {
            return own(&|_| {});
        }
        self.start(helpers);
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes. Helpers call the task only while counted in
            // `running`, and nothing between here and the end of `withdraw` unwinds.
            task: unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(shared) },
            running: AtomicUsize::new(0),
            panic: Lock::default(),
            finished: Condvar::new(),
        });
        let recruit = |helpers: usize| {
            self.hall.edit(|board| board.offers.push_back((Arc::clone(&job), helpers)));
            (0..helpers.div_ceil(2 * FAN_OUT)).for_each(|_| self.hall.posted.notify_one());
        };
        recruit(helpers);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| own(&recruit)));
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

    fn start(&self, helpers: usize) {
        let mut threads = self.threads.lock();
        while threads.len() < helpers {
            let hall = Arc::clone(&self.hall);
            match super::spawn("worker", Box::new(move || hall.serve())) {
                Ok(thread) => threads.push(thread),
                Err(_) => break,
            }
        }
    }

    /// Takes the job off the board and waits for its helpers. Returns the panic of one, if any.
    fn withdraw(&self, job: &Arc<Job>) -> Option<Box<dyn Any + Send>> {
        self.hall.edit(|board| board.offers.retain(|(other, _)| !Arc::ptr_eq(other, job)));
        let done = || job.running.load(Acquire) == 0;
        watch(done);
        job.panic.lock_when(&job.finished, |_| done()).take()
    }
}

impl Hall {
    fn edit(&self, change: impl FnOnce(&mut Board)) {
        let mut board = self.board.lock();
        change(&mut board);
        self.offered.store(board.offers.len(), Relaxed);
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
            watch(|| self.offered.load(Relaxed) > 0);
        }
    }

    fn take_job(&self) -> Option<Arc<Job>> {
        let mut board =
            self.board.lock_when(&self.posted, |board| board.closed || !board.offers.is_empty());
        let (job, wanted) = board.offers.pop_front()?;
        job.running.fetch_add(1, Relaxed);
        if wanted > 1 {
            board.offers.push_back((Arc::clone(&job), wanted - 1));
        }
        let more: usize = board.offers.iter().map(|(_, wanted)| wanted).sum();
        self.offered.store(board.offers.len(), Relaxed);
        drop(board);
        // Helpers wake each other, as a tree, so the caller pays for few wake-ups.
        (0..more.min(FAN_OUT)).for_each(|_| self.posted.notify_one());
        Some(job)
    }
}

/// Spins until `ready`, for [`WATCH`] at most.
fn watch(ready: impl Fn() -> bool) {
    let start = Instant::now();
    while !ready() && start.elapsed() < WATCH {
        std::hint::spin_loop();
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let threads = std::mem::take(self.threads.get_mut());
        if !self.process.is_current() {
            return std::mem::forget(threads);
        }
        self.hall.edit(|board| board.closed = true);
        self.hall.posted.notify_all();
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
        Workers::new().for_each(hits.len(), &|index| {
            hits[index].fetch_add(1, Relaxed);
        });
        assert!(hits.iter().all(|hit| hit.load(Relaxed) == 1));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_workers_go_on() {
        let workers = Workers::new();
        let failing = || workers.for_each(100, &|index| assert_ne!(index, 50));
        assert!(panic::catch_unwind(AssertUnwindSafe(failing)).is_err());
        let sum = AtomicUsize::new(0);
        workers.for_each(10, &|index| {
            sum.fetch_add(index, Relaxed);
        });
        assert_eq!(sum.into_inner(), 45);
    }
}
