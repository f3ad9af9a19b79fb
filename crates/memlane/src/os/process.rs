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

/// Whether the process has loaded a shared library. `false` where the system does not tell.
pub(crate) fn is_library_loaded(name: &std::ffi::CStr) -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: with `RTLD_NOLOAD` no code is loaded or run, and the reference is given back.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = name;
        false
    }
}
