//! Telling a forked child from its parent, at the cost of one load.

use std::sync::MutexGuard;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use crate::lock::Lock;

/// How many forks lie between the first process and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        #[cfg(unix)]
        {
            extern "C" fn in_child() {
                FORKS.fetch_add(1, Relaxed);
            }
            static WATCH: std::sync::Once = std::sync::Once::new();
            WATCH.call_once(|| {
                // SAFETY: the handler only changes an atomic, which is allowed after a fork.
                unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            });
        }
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A lock for a static. A forked child starts again with the default value, since its copy of the
/// parent's may be held, half changed, by a thread that did not come along.
pub(crate) struct PerProcess<T> {
    own: Lock<T>,
    child: OnceBox<Self>,
}

impl<T: Default> PerProcess<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { own: Lock::new(value), child: OnceBox::new() }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let fresh = || Box::new(Self::new(T::default()));
        (0..Process::current().0).fold(self, |older, _| older.child.get_or_init(fresh)).own.lock()
    }
}
