//! Locks that stay usable across `fork`, which copies only the thread that calls it. A plain lock
//! that another thread held at that moment would stay locked in the child for ever.

use std::sync::{MutexGuard, Once};

use once_cell::race::OnceBox;

use super::Mutex;
use super::spin_lock::RawSpinLock;
use crate::os::{self, Process};

/// A lock for a static. A forked child starts again with the default value, since its copy of the
/// parent's may be held, half changed, by a thread that did not come along.
pub(crate) struct PerProcess<T> {
    own: Mutex<T>,
    child: OnceBox<Self>,
}

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { own: Mutex::new(value), child: OnceBox::new() }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let fresh = || Box::new(Self::new(T::default()));
        (0..Process::current().generation())
            .fold(self, |older, _| older.child.get_or_init(fresh))
            .own
            .lock()
    }
}

/// Keeps other threads from forking while `work`, which does not unwind, holds a lock that is not
/// ours, such as the dynamic loader's.
pub(crate) fn without_forks<R>(work: impl FnOnce() -> R) -> R {
    static LOCK: RawSpinLock = RawSpinLock::new();
    extern "C" fn lock() {
        LOCK.lock();
    }
    extern "C" fn unlock() {
        LOCK.unlock();
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handlers only use an atomic, read the clock and sleep.
    WATCHING.call_once(|| unsafe { os::on_fork(Some(lock), Some(unlock), Some(unlock)) });
    lock();
    let outcome = work();
    unlock();
    outcome
}
