//! A queue of tasks on its own thread.
//!
//! A kernel's panic is this backend's fatal error. Later tasks are skipped, but still counted, so
//! that every wait ends.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use memlane_core::{Error, ErrorKind, Result};

use super::task::Task;
use crate::sync::Mutex;
use crate::sync::threads;

/// What the queues of one context share.
#[derive(Default)]
pub(crate) struct Machine {
    fatal: OnceLock<Error>,
    /// Makes queues put work off, to widen races: each task runs only once someone waits for it,
    /// or when the generator that this seeds says so.
    #[cfg(feature = "unstable-testing")]
    pub(crate) adversary: OnceLock<Mutex<u64>>,
}

impl Machine {
    fn check(&self) -> Result<()> {
        self.fatal.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Whether a queue should now run all that it holds, though nobody waits.
    fn is_eager(&self) -> bool {
        #[cfg(feature = "unstable-testing")]
        if let Some(state) = self.adversary.get() {
            let mut state = state.lock();
            *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            return *state >> 61 == 0;
        }
        true
    }
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    pushed: u64,
    /// Tasks up to this count may run.
    released: u64,
    finished: u64,
    pauses: usize,
    closed: bool,
    thread: Option<JoinHandle<()>>,
}

pub(crate) struct CpuQueue {
    machine: Arc<Machine>,
    state: Mutex<State>,
    runnable: Condvar,
    progressed: Condvar,
}

impl CpuQueue {
    pub(super) fn start(machine: &Arc<Machine>) -> Result<Arc<Self>> {
        let queue = Arc::new(Self {
            machine: Arc::clone(machine),
            state: Mutex::default(),
            runnable: Condvar::new(),
            progressed: Condvar::new(),
        });
        let served = Arc::clone(&queue);
        let thread = threads::spawn("queue", Box::new(move || served.serve()))
            .map_err(|cause| Error::io("cannot start the thread of a CPU stream", cause))?;
        queue.state.lock().thread = Some(thread);
        Ok(queue)
    }

    pub(super) fn push(&self, task: Task) -> Result<()> {
        self.machine.check()?;
        self.change(|state| {
            state.tasks.push_back(task);
            state.pushed += 1;
            if self.machine.is_eager() {
                state.released = state.pushed;
            }
        });
        Ok(())
    }

    /// The point after all that has been pushed.
    pub(super) fn end(self: &Arc<Self>) -> Point {
        Point { queue: Arc::clone(self), count: self.state.lock().pushed, time: None }
    }

    /// Like [`Self::end`], but the point notes when the queue reaches it.
    pub(super) fn timed_end(self: &Arc<Self>) -> Result<Point> {
        let time = Arc::new(OnceLock::new());
        self.push(Task::note_time(Arc::clone(&time)))?;
        Ok(Point { time: Some(time), ..self.end() })
    }

    /// Lets the thread end once its tasks are done.
    pub(super) fn close(&self) {
        let (idle, thread) = self.change(|state| {
            state.closed = true;
            state.released = state.pushed;
            (state.finished == state.pushed, state.thread.take())
        });
        if let Some(thread) = thread.filter(|_| idle && threads::may_wait()) {
            let _ = thread.join();
        }
    }

    /// Stops the queue before its next task, or takes one such stop back.
    #[cfg(feature = "unstable-testing")]
    pub(crate) fn set_paused(&self, paused: bool) {
        self.change(|state| {
            state.pauses = if paused { state.pauses + 1 } else { state.pauses - 1 }
        });
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let result = change(&mut self.state.lock());
        self.runnable.notify_one();
        result
    }

    fn serve(&self) {
        threads::forbid_waiting();
        while let Some(task) = self.next_task() {
            let skip = self.machine.fatal.get().is_some();
            // A skipped task is dropped in here too, since a closure's captures may panic.
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| task.run(skip)));
            if let Err(error) = outcome.unwrap_or_else(|payload| Err(panicked(payload))) {
                self.machine.fatal.get_or_init(|| error);
            }
            self.state.lock().finished += 1;
            self.progressed.notify_all();
        }
    }

    fn next_task(&self) -> Option<Task> {
        let ready = |state: &mut State| {
            (state.pauses == 0 && state.finished < state.released)
                || (state.closed && state.tasks.is_empty())
        };
        self.state.lock_when(&self.runnable, ready).tasks.pop_front()
    }
}

fn panicked(payload: Box<dyn std::any::Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let Some(text) = text.or_else(|| payload.downcast_ref::<&str>().copied()) else {
        // Dropping an unknown payload could panic again, and end the queue's thread.
        std::mem::forget(payload);
        return Error::new(ErrorKind::DeviceLost, "a CPU kernel panicked");
    };
    Error::new(ErrorKind::DeviceLost, format!("a CPU kernel panicked: {text}"))
}

/// A point in a queue: this backend's event.
#[derive(Clone)]
pub(super) struct Point {
    queue: Arc<CpuQueue>,
    count: u64,
    time: Option<Arc<OnceLock<Instant>>>,
}

impl Point {
    pub(super) fn time(&self) -> Option<Instant> {
        self.time.as_ref()?.get().copied()
    }

    /// Lets the tasks before the point run, and returns whether they have.
    fn release(&self) -> bool {
        let mut state = self.queue.state.lock();
        if state.released < self.count {
            state.released = self.count;
            self.queue.runnable.notify_one();
        }
        state.finished >= self.count
    }

    pub(super) fn is_passed(&self) -> Result<bool> {
        let passed = self.release();
        self.queue.machine.check().map(|()| passed)
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        if !threads::may_wait() && !self.release() {
            let message = "a CPU kernel may not wait for a stream, which may be waiting for it";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        self.wait()
    }

    /// Waits even on a queue's thread. Events form no cycle, so queues can wait for each other's.
    pub(super) fn wait(&self) -> Result<()> {
        self.release();
        let queue = &self.queue;
        drop(queue.state.lock_when(&queue.progressed, |state| state.finished >= self.count));
        queue.machine.check()
    }
}
