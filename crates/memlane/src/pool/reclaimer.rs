//! The thread that gives a pool's memory back when no caller is there to do it: once the work on it
//! has finished, once it has lain idle, or where freeing it would make the caller wait.
//!
//! It runs only while there is such memory, so most programs never start it.

#![forbid(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Condvar, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Pool;
use super::allowance::PERIOD;
use crate::sync::{Mutex, threads};

/// How often it asks about unfinished work.
const POLL_INTERVAL: Duration = Duration::from_millis(4);

/// What the thread is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Resting,
    /// Freeing slabs in calls that wait for all the device's streams.
    Blocking,
    /// Making only calls that do not wait.
    Brief,
}

#[derive(Default)]
struct State {
    thread: Option<JoinHandle<()>>,
    phase: Phase,
    /// Whether there is something new to look at.
    woken: bool,
    closed: bool,
}

impl State {
    fn is_current(&self) -> bool {
        self.thread.as_ref().is_some_and(|it| it.thread().id() == thread::current().id())
    }
}

#[derive(Default)]
pub(super) struct Reclaimer {
    state: Mutex<State>,
    changed: Condvar,
    /// It changes only under the lock.
    running: AtomicBool,
}

impl Reclaimer {
    #[inline]
    pub(super) fn is_running(&self) -> bool {
        self.running.load(Acquire)
    }

    /// Has the thread look at `pool`, whose reclaimer this is. Returns `false` if it cannot start.
    pub(super) fn wake(&self, pool: &Pool) -> bool {
        let mut state = self.state.lock();
        if !self.is_running() {
            let Some(pool) = pool.this.upgrade().filter(|_| !state.closed) else { return false };
            let body = Box::new(move || pool.reclaimer.serve(&pool));
            let Ok(thread) = threads::spawn("reclaimer", body) else { return false };
            state.thread = Some(thread);
            self.running.store(true, Release);
        }
        if !std::mem::replace(&mut state.woken, true) {
            self.changed.notify_all();
        }
        true
    }

    /// Waits until the thread is in `phase`, or does less.
    pub(super) fn wait_until(&self, phase: Phase) {
        if self.is_running() && threads::may_wait() {
            drop(self.state.lock_when(&self.changed, |it| it.phase <= phase || it.is_current()));
        }
    }

    /// Ends the thread for good, so that the process cannot exit while it is inside the driver.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let thread = if state.is_current() { None } else { state.thread.take() };
        drop(state);
        self.changed.notify_all();
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }

    fn serve(&self, pool: &Pool) {
        let mut period_end = Instant::now() + PERIOD;
        while self.rest(pool, period_end) {
            if Instant::now() >= period_end {
                pool.review_cache();
                period_end = Instant::now() + PERIOD;
            }
            pool.give_back_excess();
            self.enter(Phase::Blocking);
            pool.free_blocking();
            self.enter(Phase::Resting);
        }
    }

    fn enter(&self, phase: Phase) {
        self.state.lock().phase = phase;
        self.changed.notify_all();
    }

    /// Sleeps until there may be something to do. Returns `false` if the thread is to end.
    fn rest(&self, pool: &Pool, period_end: Instant) -> bool {
        let sleep = |state, time, goes_on: fn(&mut State) -> bool| {
            let slept = self.changed.wait_timeout_while(state, time, goes_on);
            slept.unwrap_or_else(PoisonError::into_inner).0
        };
        let mut state = sleep(self.state.lock(), POLL_INTERVAL, |state| !state.closed);
        if pool.allowance.has_learnt() {
            let time = period_end.saturating_duration_since(Instant::now());
            state = sleep(state, time, |state| !state.closed && !state.woken);
        }
        let needed = std::mem::take(&mut state.woken) || pool.allowance.has_learnt();
        // After a fatal error, no work can be shown to have finished.
        let goes_on = needed && !state.closed && pool.upstream.gate.check().is_ok();
        state.phase = if goes_on { Phase::Brief } else { Phase::Resting };
        self.running.store(goes_on, Release);
        goes_on
    }
}
