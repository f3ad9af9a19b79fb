//! Making an [`Array`] from a slice, and reading one back.

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

use crate::context::Stream;
use crate::memory::{Array, ArrayElement, Dimension, count};
use crate::tracking::Caller;

impl<T: ArrayElement, D: Dimension> Array<T, D> {
    /// Makes a copy of `data`, whose rows lie end to end.
    ///
    /// # Errors
    /// `LengthMismatch` unless the shape has as many elements, or as for [`Self::try_zeros`].
    #[track_caller]
    pub fn from_slice(on: &impl AsRef<Stream>, dim: D, data: &[T]) -> Result<Self> {
        let _caller = Caller::enter();
        let len = count(dim)?;
        if len != data.len() {
            let message = format!("{dim:?} has {len} elements, but the slice has {}", data.len());
            return Err(Error::new(ErrorKind::LengthMismatch, message));
        }
        let stream = on.as_ref();
        let mut array = Self::unset(stream, dim)?;
        stream.upload(data, &mut array)?;
        Ok(array)
    }

    /// Waits for unfinished writes, and copies the elements into a new `Vec`, row after row.
    ///
    /// # Errors
    /// `DeviceLost` if those writes failed.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        super::slices::to_vec(self)
    }
}
