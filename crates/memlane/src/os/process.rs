//! Telling a forked child from its parent, at the cost of one load.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// How many forks lie between the first process and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCHING: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only changes an atomic.
        WATCHING.call_once(|| unsafe { on_fork(None, None, Some(in_child)) });
        Self(FORKS.load(Relaxed))
    }

    /// How many forks lie between the first process and this one.
    pub(crate) fn generation(self) -> u32 {
        self.0
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

type Handler = Option<unsafe extern "C" fn()>;

/// Has the system call one handler before each fork, and the others after it in each process.
///
/// # Safety
/// The handlers do only what a signal handler may, such as using atomics and sleeping.
pub(crate) unsafe fn on_fork(before: Handler, in_parent: Handler, in_child: Handler) {
    #[cfg(unix)]
    // SAFETY: the caller's promise.
    unsafe {
        libc::pthread_atfork(before, in_parent, in_child)
    };
    #[cfg(not(unix))]
    let _ = (before, in_parent, in_child);
}
