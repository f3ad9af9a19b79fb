//! The door to a backend. Every call passes through it, so it is the one place that refuses calls
//! after a `fork`, keeps the first fatal error, and lets tests count and fail calls.

use std::fmt;
use std::sync::OnceLock;

use memlane_core::{Error, ErrorKind, Result};

use super::{Backend, Capabilities};
use crate::os::Process;

/// The kinds of backend call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(unreachable_pub, reason = "public only with the test hooks")]
pub enum Call {
    /// Asks for a setting or a figure, or gives a hint.
    Query,
    /// Makes a block.
    Allocate,
    /// Pins host memory.
    Register,
    /// Makes a queue, a module or their like.
    Create,
    /// Gives anything back.
    Release,
    /// Starts work.
    Enqueue,
    /// Records an event.
    Record,
    /// Makes a queue wait for an event.
    WaitForEvent,
    /// Asks whether an event is complete.
    Poll,
    /// Waits for an event.
    SynchronizeEvent,
    /// Waits for a queue.
    SynchronizeQueue,
}

/// An open device and its health.
pub(crate) struct Driver {
    /// `None` only while dropping.
    backend: Option<Box<dyn Backend>>,
    pub(crate) capabilities: Capabilities,
    process: Process,
    fatal: OnceLock<Error>,
    #[cfg(feature = "unstable-testing")]
    pub(crate) hooks: super::hooks::Hooks,
}

impl Driver {
    pub(crate) fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            capabilities: backend.capabilities(),
            backend: Some(backend),
            process: Process::current(),
            fatal: OnceLock::new(),
            #[cfg(feature = "unstable-testing")]
            hooks: super::hooks::Hooks::default(),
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

    /// Makes one backend call.
    #[inline]
    pub(crate) fn call<R>(
        &self,
        call: Call,
        f: impl FnOnce(&dyn Backend) -> Result<R>,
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
        f(self.backend()).map_err(|error| self.note(error))
    }

    /// The backend itself, for naming it to another backend or finding its type.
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

impl Drop for Driver {
    fn drop(&mut self) {
        if self.is_forked() {
            std::mem::forget(self.backend.take());
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.capabilities.kind.fmt(f)
    }
}
