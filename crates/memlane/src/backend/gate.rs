//! The gate that every call to a backend passes through.
//!
//! Having one means that there is one place to refuse calls after a `fork`, to keep the first fatal
//! error, and to let tests count and fail calls.

use std::fmt;
use std::sync::OnceLock;

use memlane_core::{Error, ErrorKind, Result};

use super::{Backend, Call, Capabilities};
use crate::os::Process;

/// An open device and its health.
pub(crate) struct Gate {
    /// `None` only while dropping.
    backend: Option<Box<dyn Backend>>,
    pub(crate) capabilities: Capabilities,
    process: Process,
    fatal: OnceLock<Error>,
    #[cfg(feature = "unstable-testing")]
    pub(crate) hooks: crate::testing::Hooks,
}

impl Gate {
    pub(crate) fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            capabilities: backend.capabilities(),
            backend: Some(backend),
            process: Process::current(),
            fatal: OnceLock::new(),
            #[cfg(feature = "unstable-testing")]
            hooks: crate::testing::Hooks::default(),
        }
    }

    /// Whether this is a child's copy. Its locks may be held by threads that no longer exist, so
    /// ask before taking one.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        !self.process.is_current()
    }

    /// Fails in a forked child.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_forked() {
            return Err(forked());
        }
        Ok(())
    }

    /// Fails in a forked child, and after a fatal error.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.check_process()?;
        match self.fatal.get() {
            None => Ok(()),
            Some(error) => Err(error.clone()),
        }
    }

    /// Makes one backend call. If that lacks memory, the device's caches give way and it is made again.
    #[inline]
    pub(crate) fn call<R>(
        &self,
        call: Call,
        mut f: impl FnMut(&dyn Backend) -> Result<R>,
    ) -> Result<R> {
        let waits = matches!(call, Call::SynchronizeEvent | Call::SynchronizeQueue);
        // A wait must really wait even after a fatal error, since its caller may free memory next;
        // and handles should still be given back.
        if waits || call == Call::Release { self.check_process() } else { self.check() }?;
        #[cfg(feature = "unstable-testing")]
        if let Err(fault) = self.hooks.observe(call) {
            // A wait that fails has still waited, as the backend contract says.
            if waits {
                f(self.backend()).map_err(|error| self.note(error))?;
            }
            return Err(fault);
        }
        f(self.backend()).or_else(|error| self.retry(call, error, &mut f))
    }

    #[cold]
    fn retry<R>(
        &self,
        call: Call,
        mut error: Error,
        f: &mut dyn FnMut(&dyn Backend) -> Result<R>,
    ) -> Result<R> {
        // A pool makes room for blocks itself, giving up no more than it must. A release is never
        // repeated, since its handle may have gone.
        let may_repeat = !matches!(call, Call::Allocate | Call::Release);
        for wait in [false, true] {
            if may_repeat
                && error.kind() == ErrorKind::OutOfMemory
                && super::make_caches_give_way(self, wait)
            {
                error = match f(self.backend()) {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                };
            }
        }
        Err(self.note(error))
    }

    /// The backend itself, for naming it to another backend or asking which extensions it has.
    #[inline]
    pub(crate) fn backend(&self) -> &dyn Backend {
        self.backend.as_deref().expect("the backend lives until the driver drops")
    }

    /// Keeps `error` if it is the first fatal one, and returns the error to report.
    #[cold]
    pub(crate) fn note(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::DeviceLost => self.fatal.get_or_init(|| error).clone(),
            _ => error,
        }
    }
}

#[cold]
fn forked() -> Error {
    Error::new(
        ErrorKind::Forked,
        "this object was made before a fork and belongs to the parent process",
    )
}

impl Drop for Gate {
    fn drop(&mut self) {
        if self.is_forked() {
            std::mem::forget(self.backend.take());
        }
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.capabilities.kind.fmt(f)
    }
}
