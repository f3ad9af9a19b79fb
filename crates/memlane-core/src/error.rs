//! The one error type of every level above the raw bindings.
//!
//! It is one pointer wide and is built out of line, so a call that succeeds pays nothing for it.

#![forbid(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::sync::Arc;

use memlane_sys::{LoadError, MissingSymbol};

/// A `Result` whose error is [`Error`] unless told otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of failure an [`Error`] is, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The device, the host or the context's limit has no room for the request.
    OutOfMemory,
    /// A size in bytes does not fit in memory's address range.
    SizeOverflow,
    /// Two lengths that must be equal are not.
    LengthMismatch,
    /// Part of the host range is page-locked already.
    AlreadyRegistered,
    /// An argument is out of range, or does not fit the others.
    InvalidArgument,
    /// A file or handle does not hold what its format demands.
    InvalidData,
    /// The memory's access limits, or the system, forbid the operation.
    AccessDenied,
    /// The backend, the device or this version of its driver lacks the feature.
    Unsupported,
    /// A vendor library is not installed.
    DriverMissing,
    /// The driver is installed, but the device is not there.
    NoDevice,
    /// The device met a fatal fault. On CUDA it lasts until the process ends.
    DeviceLost,
    /// The object belongs to the process that this one was forked from.
    Forked,
    /// Reading or writing a file failed.
    Io,
    /// A kernel did not compile or load. The message holds the compiler's log.
    Compile,
    /// Any other failure of a vendor library.
    Driver,
    /// The memory belongs to a group that is asleep.
    Asleep,
}

/// A failure: its [kind](Self::kind), a message for people, and what the vendor said, if anything.
///
/// ```
/// use memlane_core::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::LengthMismatch, "8 elements do not fit 4").context("upload");
/// assert_eq!(error.kind(), ErrorKind::LengthMismatch);
/// assert_eq!(error.to_string(), "upload: 8 elements do not fit 4");
/// ```
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
struct Details {
    kind: ErrorKind,
    message: String,
    call: Option<&'static str>,
    code: Option<(i32, String)>,
    source: Option<SharedIoError>,
}

/// Not an error itself, so that `source` yields the `io::Error` inside and a downcast finds it.
#[derive(Clone, Debug)]
struct SharedIoError(Arc<io::Error>);

impl Deref for SharedIoError {
    type Target = io::Error;

    fn deref(&self) -> &io::Error {
        &self.0
    }
}

impl Error {
    /// An error of `kind` that displays as `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::plain(kind, message.into())
    }

    /// An [`Io`](ErrorKind::Io) error that displays as `what`, then the cause, and keeps its source.
    #[cold]
    pub fn io(what: impl Into<String>, source: io::Error) -> Self {
        Self::from(source).context(what)
    }

    /// The vendor's `call` returned `code`, which its header calls `name`. `detail` may be empty.
    #[cold]
    pub(crate) fn vendor(
        kind: ErrorKind,
        call: &'static str,
        code: i32,
        name: &str,
        detail: &str,
    ) -> Self {
        let separator = if detail.is_empty() { "" } else { ": " };
        Self(Arc::new(Details {
            kind,
            message: format!("{call} failed with {name} ({code}){separator}{detail}"),
            call: Some(call),
            code: Some((code, name.to_owned())),
            source: None,
        }))
    }

    fn plain(kind: ErrorKind, message: String) -> Self {
        Self(Arc::new(Details { kind, message, call: None, code: None, source: None }))
    }

    /// Puts `what` before the message, and keeps everything else.
    #[cold]
    #[must_use]
    pub fn context(self, what: impl Into<String>) -> Self {
        self.prefixed(&what.into())
    }

    fn prefixed(mut self, what: &str) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{what}: {}", details.message);
        self
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The vendor's function that failed or is missing, such as `cuMemAlloc_v2`.
    pub fn call(&self) -> Option<&'static str> {
        self.0.call
    }

    /// The status code that the vendor's function returned.
    pub fn code(&self) -> Option<i32> {
        self.0.code.as_ref().map(|(code, _)| *code)
    }

    /// The vendor's name for that code, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    pub fn code_name(&self) -> Option<&str> {
        self.0.code.as_ref().map(|(_, name)| name.as_str())
    }
}

/// Short, since `unwrap` and a failing `main` show it to people.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl From<io::Error> for Error {
    #[cold]
    fn from(source: io::Error) -> Self {
        let mut error = Self::plain(ErrorKind::Io, source.to_string());
        Arc::make_mut(&mut error.0).source = Some(SharedIoError(Arc::new(source)));
        error
    }
}

impl From<MissingSymbol> for Error {
    #[cold]
    fn from(missing: MissingSymbol) -> Self {
        let mut error = Self::plain(ErrorKind::Unsupported, missing.to_string());
        Arc::make_mut(&mut error.0).call = Some(missing.name());
        error
    }
}

impl From<LoadError> for Error {
    #[cold]
    fn from(error: LoadError) -> Self {
        let kind = match error {
            LoadError::NotFound { .. } => ErrorKind::DriverMissing,
            LoadError::UnknownVersion { .. } => ErrorKind::Unsupported,
            // A damaged installation must not pass for an absent one, which selects the CPU.
            _ => ErrorKind::Driver,
        };
        Self::plain(kind, error.to_string())
    }
}
