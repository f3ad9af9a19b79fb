//! Appending a slice to a [`GrowableBuffer`], and reading one back.

use bytemuck::Pod;
use memlane_core::Result;

use crate::memory::GrowableBuffer;

impl<T: Pod> GrowableBuffer<T> {
    /// Appends a copy of `data`. It returns once the slice has been read.
    ///
    /// # Errors
    /// As for [`Self::resize`].
    pub fn extend_from_slice(&mut self, data: &[T]) -> Result<()> {
        let bytes = bytemuck::cast_slice(data);
        self.grow_by(data.len(), &|stream, new| stream.upload_bytes(bytes, new))
    }

    /// Downloads the elements into a new `Vec`, once all that writes them has finished.
    ///
    /// # Errors
    /// `DeviceLost` if that work failed, and `OutOfMemory` if the host has no room.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        super::slices::to_vec(self)
    }
}
