//! Starting threads, and knowing which of them may block.
//!
//! Some threads must never wait for the device, because the device may be waiting for them: a CPU
//! queue's thread, and any thread while it runs a waker. Code that would wait asks [`may_wait`] first.
//! A thread that cannot start is an error value, never a panic.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::task::Waker;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

thread_local! {
    static MUST_NOT_WAIT: Cell<bool> = const { Cell::new(false) };
    /// Makes `spawn` fail on this thread.
    #[cfg(feature = "unstable-testing")]
    pub(crate) static REFUSE_THREADS: Cell<bool> = const { Cell::new(false) };
}

/// Starts a thread.
pub(crate) fn spawn(name: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<JoinHandle<()>> {
    builder(name)?.spawn(body)
}

/// Starts a thread that may borrow.
pub(crate) fn spawn_scoped<'scope, R: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    body: impl FnOnce() -> R + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, R>> {
    builder(name)?.spawn_scoped(scope, body)
}

fn builder(name: &str) -> io::Result<Builder> {
    #[cfg(feature = "unstable-testing")]
    if REFUSE_THREADS.get() {
        return Err(io::Error::other("injected fault in starting a thread"));
    }
    Ok(Builder::new().name(format!("memlane-{name}")))
}

/// Marks this thread as one that others wait for, such as a queue's.
pub(crate) fn forbid_waiting() {
    MUST_NOT_WAIT.set(true);
}

#[inline]
pub(crate) fn may_wait() -> bool {
    !MUST_NOT_WAIT.get()
}

/// Runs user code on a thread that must outlive it. The panic hook has reported any panic.
pub(super) fn contain(code: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(code)) {
        // Dropping the payload can panic in its turn.
        std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}

/// Wakes a task from a thread that other futures depend on. The waker may panic, or drop memory.
pub(crate) fn wake(waker: Waker) {
    let before = MUST_NOT_WAIT.replace(true);
    contain(|| waker.wake());
    MUST_NOT_WAIT.set(before);
}

/// Runs clean-up that waits for the device: here if this thread may wait, else on a new thread.
/// If none starts, whatever `cleanup` owns is leaked.
pub(crate) fn clean_up(cleanup: Box<dyn FnOnce() + Send>) {
    if may_wait() {
        return cleanup();
    }
    let cleanup = ManuallyDrop::new(cleanup);
    let _ = spawn("cleanup", Box::new(move || ManuallyDrop::into_inner(cleanup)()));
}
