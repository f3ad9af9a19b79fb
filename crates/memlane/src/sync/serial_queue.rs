//! A serial queue: one thread that runs callbacks in the order in which they were submitted.
//!
//! The thread starts on first use, and ends when it has been idle for a moment or is retired. A callback
//! is only ever queued while the thread runs, so none is left undone.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use memlane_core::{Error, Result};

use super::{Mutex, threads};
use crate::os::Process;

/// How long the thread sleeps with no callback before it ends.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);

type Callback = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    callbacks: VecDeque<Callback>,
    running: bool,
    retired: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    posted: Condvar,
}

pub(crate) struct SerialQueue {
    name: &'static str,
    shared: OnceLock<Arc<Shared>>,
    process: Process,
}

/// Keeps the thread from ending, so that callbacks can be added.
pub(crate) struct Submitter<'a>(MutexGuard<'a, State>);

impl SerialQueue {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, shared: OnceLock::new(), process: Process::current() }
    }

    /// Starts the thread unless it runs. This is not for a forked child.
    pub(crate) fn submitter(&self) -> Result<Submitter<'_>> {
        let shared = self.shared.get_or_init(Arc::default);
        let mut state = shared.state.lock();
        if !state.running {
            let served = Arc::clone(shared);
            threads::spawn(self.name, Box::new(move || served.serve())).map_err(|cause| {
                Error::io(format!("cannot start a stream's {} thread", self.name), cause)
            })?;
            state.running = true;
        }
        shared.posted.notify_one();
        Ok(Submitter(state))
    }

    /// Lets the thread end as soon as it has no callback. Later callbacks still run.
    pub(crate) fn retire(&self) {
        if let Some(shared) = self.shared.get().filter(|_| self.process.is_current()) {
            shared.state.lock().retired = true;
            shared.posted.notify_one();
        }
    }
}

impl Submitter<'_> {
    pub(crate) fn push(&mut self, callback: Callback) {
        self.0.callbacks.push_back(callback);
    }
}

impl Shared {
    fn serve(&self) {
        while let Some(callback) = self.next_callback() {
            threads::contain(callback);
        }
    }

    fn next_callback(&self) -> Option<Callback> {
        let is_idle = |state: &mut State| state.callbacks.is_empty() && !state.retired;
        let waited = self.posted.wait_timeout_while(self.state.lock(), IDLE_TIMEOUT, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let callback = state.callbacks.pop_front();
        state.running = callback.is_some();
        callback
    }
}

impl Drop for SerialQueue {
    fn drop(&mut self) {
        self.retire();
    }
}

impl fmt::Debug for SerialQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
