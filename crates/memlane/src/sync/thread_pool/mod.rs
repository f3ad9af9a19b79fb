//! The process's one pool of threads that help a caller with its job.
//!
//! The caller puts the job on a queue and works on it itself, so it makes progress even when every
//! helper is busy or none can start. Helpers start on first use, sleep when idle, and end with the last
//! context that used them. A job may borrow from the caller's stack, because every helper has left it before
//! [`ThreadPool::run`] returns, even on a panic.

mod contention;
mod job_queue;
mod worker;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Mutex, PerProcess, threads};
use crate::os::{Cores, Process};
use contention::HOST;
use job_queue::{Job, JobQueue};
pub(crate) use worker::Worker;

/// More threads than this add nothing to a PCIe 5 link.
const DEFAULT_MAX_THREADS: usize = 16;
/// How long a thread spins before it sleeps. Waking costs about as much.
const SPIN_TIMEOUT: Duration = Duration::from_micros(100);
/// On a busy host, a job that one thread does in less than this gains less from helpers than it loses
/// by waiting for the last of them.
const MIN_SHARED_WHEN_BUSY: Duration = Duration::from_millis(4);

type Task<'a> = &'a (dyn Fn(&mut Worker<'_>) + Sync);

/// The threads themselves.
struct Helpers {
    queue: Arc<JobQueue>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    process: Process,
}

/// A context's access to the pool.
pub(crate) struct ThreadPool {
    helpers: OnceLock<Arc<Helpers>>,
    cores: usize,
    /// The most threads on one job, the caller's included.
    max_threads: AtomicUsize,
    made: Instant,
    /// In microseconds from `made`.
    last_asked: AtomicU64,
}

impl ThreadPool {
    pub(crate) fn new() -> Self {
        let cores = count_cores();
        Self {
            helpers: OnceLock::new(),
            cores,
            max_threads: cores.min(DEFAULT_MAX_THREADS).into(),
            made: Instant::now(),
            last_asked: 0.into(),
        }
    }

    pub(crate) fn max_threads(&self) -> usize {
        self.max_threads.load(Relaxed)
    }

    pub(crate) fn set_max_threads(&self, threads: usize) {
        self.max_threads.store(threads.clamp(1, self.cores), Relaxed);
    }

    /// The time since this was last called, or since the context was made.
    #[inline]
    pub(crate) fn time_since_last_asked(&self, now: Instant) -> Duration {
        let now = (now - self.made).as_micros() as u64;
        Duration::from_micros(now.saturating_sub(self.last_asked.swap(now, Relaxed)))
    }

    /// Whether a new job, as long as `weight` short ones, should expect its threads to lose their cores
    /// to other work. Ask once for each job.
    pub(crate) fn expects_stalls(&self, weight: usize) -> bool {
        HOST.begin_job(weight)
    }

    /// Reports how long helpers with nothing left to do took to leave a job. See [`Worker::note_step`].
    pub(crate) fn note_leaving(&self, took: Duration) {
        HOST.note_step(took);
    }

    /// Runs `own` here, while up to `threads - 1` helpers each run `shared`. None may come.
    pub(crate) fn run(
        &self,
        threads: usize,
        shared: Task<'_>,
        own: &mut dyn FnMut(&mut Worker<'_>),
    ) {
        let wanted = threads.min(self.max_threads()).saturating_sub(1);
        if wanted == 0 {
            return own(&mut Worker::new(None));
        }
        let helpers = self.helpers.get_or_init(|| Helpers::of_process(self.cores));
        let queue = &*helpers.queue;
        // SAFETY: only the lifetime changes. Helpers call the task only until `withdraw` returns, and
        // nothing between here and there unwinds.
        let job =
            Job::new(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(shared) }, wanted);
        helpers.start(wanted);
        queue.post(&job);
        let outcome =
            panic::catch_unwind(AssertUnwindSafe(|| own(&mut Worker::new(Some((queue, &job))))));
        let helper_panic = queue.withdraw(&job);
        if let Some(payload) = outcome.err().or(helper_panic) {
            panic::resume_unwind(payload);
        }
    }

    /// Calls `task` once with each index below `count`, on as many threads as help.
    pub(crate) fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let mut done = 0;
        if count > 1 && self.expects_stalls(1) {
            let start = Instant::now();
            let is_short = |done: usize| {
                start.elapsed().mul_f64((count - done) as f64 / done as f64) < MIN_SHARED_WHEN_BUSY
            };
            while done < count && (done == 0 || is_short(done)) {
                task(done);
                done += 1;
            }
        }
        let next = AtomicUsize::new(done);
        let take = || Some(next.fetch_add(1, Relaxed)).filter(|&index| index < count).map(task);
        self.run(
            count - done,
            &|helper| while !helper.must_leave() && take().is_some() {},
            &mut |_| while take().is_some() {},
        );
    }

    /// Calls `task` once with each of `chunks` and its index, on as many threads as help.
    pub(crate) fn for_each_chunk<'a>(
        &self,
        chunks: impl Iterator<Item = &'a mut [u8]>,
        task: &(dyn Fn(usize, &mut [u8]) + Sync),
    ) {
        let chunks: Vec<_> = chunks.map(Mutex::new).collect();
        self.for_each(chunks.len(), &|index| task(index, &mut chunks[index].lock()));
    }
}

/// The cores that the process may keep busy, by its affinity and its container's quota.
fn count_cores() -> usize {
    let of_this_thread = || std::thread::available_parallelism().map_or(1, usize::from);
    let Some(cores) = Cores::of_process_if_wider() else {
        return of_this_thread();
    };
    // The standard library knows the quota, but tells only what is left of it for the asking thread.
    std::thread::scope(|scope| {
        let counter = threads::spawn_scoped(scope, "cores", || {
            cores.adopt();
            of_this_thread()
        });
        counter.ok().and_then(|counter| counter.join().ok()).unwrap_or_else(of_this_thread)
    })
}

impl Helpers {
    fn of_process(cores: usize) -> Arc<Self> {
        static CURRENT: PerProcess<Weak<Helpers>> = PerProcess::new(Weak::new());
        let process = Process::current();
        let mut current = CURRENT.lock();
        let helpers = current.upgrade().unwrap_or_else(|| {
            Arc::new(Self { queue: Arc::default(), threads: Mutex::default(), process })
        });
        *current = Arc::downgrade(&helpers);
        helpers.queue.cores.store(cores, Relaxed);
        helpers
    }

    /// Makes sure that there are threads for one more job that wants so many.
    fn start(&self, wanted: usize) {
        let needed = self.queue.helpers_needed_with(wanted);
        let mut threads = self.threads.lock();
        // A new thread inherits the affinity of the one that starts it, which may be a single core.
        let cores = (threads.len() < needed).then(Cores::of_process_if_wider).flatten();
        while threads.len() < needed {
            let queue = Arc::clone(&self.queue);
            match threads::spawn("worker", Box::new(move || queue.serve())) {
                Ok(thread) => {
                    cores.iter().for_each(|cores| cores.give_to(&thread));
                    threads.push(thread);
                }
                Err(_) => break,
            }
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        let threads = std::mem::take(self.threads.get_mut());
        if !self.process.is_current() {
            return std::mem::forget((threads, Arc::clone(&self.queue)));
        }
        self.queue.close();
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
