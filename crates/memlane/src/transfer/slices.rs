//! Transfers between memory objects and plain slices.

use std::ops::Range;
use std::ptr;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::plan::Grain;
use super::staged::Host;
use super::{cache, check_lengths};
use crate::memory::sealed::Spanned;
use crate::memory::{
    ConfiguredBuffer, DeviceBuffer, DeviceMemory, PageLockedMemory, Source, Span, Target, View,
    ViewMut,
};
use crate::os;
use crate::size::Bytes;
use crate::stream::Stream;

impl Stream {
    /// Copies a slice into memory. It returns once the slice has been read; later work on the
    /// target waits for the rest.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let mut buffer = DeviceBuffer::<u16>::zeros(&ctx, 4);
    /// ctx.stream().upload(&[7, 8], &mut buffer.view_mut(1..3))?;
    /// let mut back = [1; 4];
    /// ctx.stream().download(&buffer, &mut back)?;
    /// assert_eq!(back, [0, 7, 8, 0]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// `LengthMismatch`, before anything moves. After any other error the target may be part written.
    #[doc(alias = "cudaMemcpyHostToDevice", alias = "cuMemcpyHtoD", alias = "memcpy_htod")]
    pub fn upload<T: Pod>(&self, source: &[T], target: &mut impl Target<T>) -> Result<()> {
        check_lengths(source.len(), target.len())?;
        // SAFETY: the target is borrowed mutably.
        unsafe { self.upload_bytes(bytemuck::cast_slice(source), target.span()) }
    }

    /// Copies memory into a slice, and returns once the slice is filled.
    ///
    /// # Errors
    /// `LengthMismatch`, before anything moves. After any other error the slice may be part written.
    #[doc(alias = "cudaMemcpyDeviceToHost", alias = "cuMemcpyDtoH", alias = "memcpy_dtoh")]
    pub fn download<T: Pod>(&self, source: &impl Source<T>, target: &mut [T]) -> Result<()> {
        check_lengths(source.len(), target.len())?;
        // SAFETY: the slice is as long as the span, and any bytes are a valid `T`.
        unsafe { self.download_bytes(source.span(), target.as_mut_ptr().cast()) }
    }

    /// # Safety
    /// The target is borrowed mutably.
    pub(crate) unsafe fn upload_bytes(&self, source: &[u8], target: Span<'_>) -> Result<()> {
        let threads = self.shared().workers.most();
        let produce = |range: Range<usize>, piece: &mut [u8]| {
            cache::fill_slot(source, range, piece, threads);
            Ok(())
        };
        // SAFETY: the caller's promise.
        unsafe { self.exchange(target, Grain::Fine, Host::Produces(&produce)) }
    }

    /// # Safety
    /// `target` is valid for writing the source's bytes, and nothing else uses it.
    pub(crate) unsafe fn download_bytes(&self, source: Span<'_>, target: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.download_to(source, target.expose_provenance(), false) }
    }

    /// With `fresh`, the target's pages have yet to be faulted in, which leaves them in the cache.
    ///
    /// # Safety
    /// As for [`Self::download_bytes`].
    unsafe fn download_to(&self, source: Span<'_>, address: usize, fresh: bool) -> Result<()> {
        let grain = if fresh { Grain::Coarse { address } } else { Grain::Fine };
        let threads = self.shared().workers.most();
        let consume = |range: Range<usize>, piece: &[u8]| {
            let target = ptr::with_exposed_provenance_mut::<u8>(address + range.start);
            // SAFETY: the caller's promise, and each piece has its own part of the target.
            unsafe {
                if fresh {
                    ptr::copy_nonoverlapping(piece.as_ptr(), target, piece.len());
                } else {
                    cache::empty_slot(piece, target, source.bytes, threads);
                }
            }
            Ok(())
        };
        // SAFETY: the host only consumes.
        unsafe { self.exchange(source, grain, Host::Consumes(&consume)) }
    }
}

/// Downloads all of `source` into a new `Vec`, on the stream that it was made on.
pub(crate) fn to_vec<T: Pod>(source: &impl Source<T>) -> Result<Vec<T>> {
    let span = source.span();
    let mut vec = Vec::<T>::new();
    vec.try_reserve_exact(source.len()).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the host has no room for {}", Bytes(span.bytes)),
        )
    })?;
    // A new `Vec` is bound by its page faults, and huge pages have 512 times fewer.
    os::prefer_huge_pages(vec.as_ptr().addr(), span.bytes);
    // SAFETY: the capacity holds the span's bytes, and a download that succeeds writes them all.
    unsafe {
        span.home().download_to(span, vec.as_mut_ptr().expose_provenance(), true)?;
        vec.set_len(source.len());
    }
    Ok(vec)
}

macro_rules! to_vec {
    ($($type:ty),*) => {$(
        impl<T: Pod> $type {
            /// Downloads the elements into a new `Vec`, once all that writes them has finished.
            ///
            /// # Errors
            /// `DeviceLost` if that work failed, and `OutOfMemory` if the host has no room.
            #[doc(alias = "clone_dtoh")]
            pub fn to_vec(&self) -> Result<Vec<T>> {
                to_vec(self)
            }
        }
    )*};
}

to_vec!(DeviceBuffer<T>, ConfiguredBuffer<'_, T>, View<'_, T>, ViewMut<'_, T>);

impl<T: Pod> DeviceBuffer<T> {
    /// Makes a buffer that holds a copy of `data`. It returns once the slice has been read.
    ///
    /// # Errors
    /// `OutOfMemory`, after which the context still works.
    #[doc(alias = "clone_htod")]
    pub fn from_slice(on: &impl AsRef<Stream>, data: &[T]) -> Result<Self> {
        // SAFETY: the buffer is returned only once every element has been written.
        let mut buffer = unsafe { Self::uninit(on, data.len()) }?;
        on.as_ref().upload(data, &mut buffer)?;
        Ok(buffer)
    }
}

impl<T: Pod> PageLockedMemory<T> {
    /// Makes pinned memory that holds a copy of `data`.
    ///
    /// # Errors
    /// `OutOfMemory`, after which the context still works.
    pub fn from_slice(on: &impl AsRef<Stream>, data: &[T]) -> Result<Self> {
        let (memory, _) = Self::unset(on.as_ref(), data.len())?;
        // SAFETY: nobody else has the memory yet.
        unsafe { on.as_ref().upload_bytes(bytemuck::cast_slice(data), memory.span()) }?;
        Ok(memory)
    }
}

impl<T: Pod> DeviceMemory<T> {
    /// Makes managed memory that holds a copy of `data`.
    ///
    /// # Errors
    /// As for [`Self::try_zeros`].
    pub fn from_slice(on: &impl AsRef<Stream>, data: &[T]) -> Result<Self> {
        let mut memory = Self::try_zeros(on, data.len())?;
        on.as_ref().upload(data, &mut memory)?;
        Ok(memory)
    }
}
