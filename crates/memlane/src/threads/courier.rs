//! A thread that runs jobs in order. It starts on first need, and ends when it has been idle for a
//! moment or is retired. A job is only ever queued while the thread runs, so none is left undone.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use memlane_core::{Error, Result};

use crate::lock::Lock;
use crate::os::Process;

/// How long the thread sleeps with no job before it ends.
const LINGER: Duration = Duration::from_millis(250);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    running: bool,
    retired: bool,
}

#[derive(Default)]
struct Desk {
    state: Lock<State>,
    posted: Condvar,
}

pub(crate) struct Courier {
    name: &'static str,
    desk: OnceLock<Arc<Desk>>,
    process: Process,
}

/// Keeps the thread from ending, so that jobs can be added.
pub(crate) struct Inbox<'a>(MutexGuard<'a, State>);

impl Courier {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, desk: OnceLock::new(), process: Process::current() }
    }

    /// Starts the thread unless it runs. This is not for a forked child.
    pub(crate) fn inbox(&self) -> Result<Inbox<'_>> {
        let desk = self.desk.get_or_init(Arc::default);
        let mut state = desk.state.lock();
        if !state.running {
            let served = Arc::clone(desk);
            super::spawn(self.name, Box::new(move || served.serve())).map_err(|cause| {
                Error::io(format!("cannot start a stream's {} thread", self.name), cause)
            })?;
            state.running = true;
        }
        desk.posted.notify_one();
        Ok(Inbox(state))
    }

    /// Lets the thread end as soon as it has no job. Later jobs still run.
    pub(crate) fn retire(&self) {
        if let Some(desk) = self.desk.get().filter(|_| self.process.is_current()) {
            desk.state.lock().retired = true;
            desk.posted.notify_one();
        }
    }
}

impl Inbox<'_> {
    pub(crate) fn push(&mut self, job: Job) {
        self.0.jobs.push_back(job);
    }
}

impl Desk {
    fn serve(&self) {
        while let Some(job) = self.next_job() {
            super::contain(job);
        }
    }

    fn next_job(&self) -> Option<Job> {
        let is_idle = |state: &mut State| state.jobs.is_empty() && !state.retired;
        let waited = self.posted.wait_timeout_while(self.state.lock(), LINGER, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let job = state.jobs.pop_front();
        state.running = job.is_some();
        job
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.retire();
    }
}

impl fmt::Debug for Courier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
