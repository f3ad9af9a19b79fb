//! A failed cast, with the memory that would otherwise be lost.

#![forbid(unsafe_code)]

use std::fmt;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind};

use super::DeviceBuffer;

/// Why memory could not become another type, with that memory. `?` turns it into an [`Error`].
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let bytes = DeviceBuffer::from_slice(&ctx, &[1_u8, 2, 3])?;
/// let bytes = bytes.try_cast::<u16>().unwrap_err().into_inner();
/// assert_eq!(bytes.to_vec()?, [1, 2, 3]);
/// # Ok::<(), memlane::Error>(())
/// ```
pub struct CastError<M>(Box<(Error, M)>);

impl<M> CastError<M> {
    pub(crate) fn new(error: Error, memory: M) -> Self {
        Self(Box::new((error, memory)))
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.0.kind()
    }

    /// The memory, as it was.
    pub fn into_inner(self) -> M {
        self.0.1
    }
}

impl<M> From<CastError<M>> for Error {
    fn from(failure: CastError<M>) -> Self {
        failure.0.0
    }
}

impl<M> fmt::Debug for CastError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.0, f)
    }
}

impl<M> fmt::Display for CastError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.0, f)
    }
}

impl<M> std::error::Error for CastError<M> {}

impl<T: Pod> DeviceBuffer<T> {
    /// Like [`Self::cast`], but a buffer that does not suit `U` comes back in the error.
    ///
    /// # Errors
    /// `InvalidArgument` unless the bytes are a whole number of `U`, and aligned for it.
    pub fn try_cast<U: Pod>(self) -> Result<DeviceBuffer<U>, CastError<Self>> {
        match self.part.span().len_as::<U>() {
            Ok(len) => Ok(DeviceBuffer { part: self.part.retyped(len) }),
            Err(error) => Err(CastError::new(error, self)),
        }
    }
}
