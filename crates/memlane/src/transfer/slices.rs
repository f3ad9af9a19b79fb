//! Transfers between memory objects and plain slices.

use std::ops::Range;
use std::ptr;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::check_lengths;
use crate::context::Stream;
use crate::diagnostics::Bytes;
use crate::memory::{
    ConfiguredBuffer, DeviceBuffer, DeviceMemory, PageLockedMemory, Source, Span, SpanMut, Target,
    View, ViewMut,
};
use crate::os;
use crate::staging::{Direct, Grain, memcpy};
use crate::tracking::Caller;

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
        self.upload_bytes(bytemuck::cast_slice(source), target.span_mut())
    }

    /// Copies memory into a slice, and returns once the slice is filled.
    ///
    /// # Errors
    /// `LengthMismatch`, before anything moves. After any other error the slice may be part written.
    #[doc(alias = "cudaMemcpyDeviceToHost", alias = "cuMemcpyDtoH", alias = "memcpy_dtoh")]
    pub fn download<T: Pod>(&self, source: &impl Source<T>, target: &mut [T]) -> Result<()> {
        check_lengths(source.len(), target.len())?;
        self.download_bytes(source.span(), bytemuck::cast_slice_mut(target))
    }

    /// The two sides are equally long.
    pub(crate) fn upload_bytes(&self, source: &[u8], target: SpanMut<'_>) -> Result<()> {
        assert_eq!(source.len(), target.len());
        let address = source.as_ptr().expose_provenance();
        // SAFETY: the slice is lent for this call, and the target is as long and ours alone.
        let direct = unsafe { Direct::new(self, address, target.as_span(), true) };
        let Some(threads) = direct.copy_or_choose_threads()? else {
            return Ok(());
        };
        self.produce(target, Grain::Copy(threads), &|range: Range<usize>, chunk: &mut [u8]| {
            memcpy::fill_slot(source, range, chunk, threads);
            Ok(())
        })
    }

    /// The two sides are equally long.
    pub(crate) fn download_bytes(&self, source: Span<'_>, target: &mut [u8]) -> Result<()> {
        assert_eq!(source.bytes, target.len());
        let address = target.as_mut_ptr().expose_provenance();
        // SAFETY: the slice is ours alone, and long enough.
        let direct = unsafe { Direct::new(self, address, source, false) };
        let Some(threads) = direct.copy_or_choose_threads()? else {
            return Ok(());
        };
        self.consume(source, Grain::Copy(threads), &|range: Range<usize>, piece: &[u8]| {
            let target = ptr::with_exposed_provenance_mut(address + range.start);
            // SAFETY: as above, and each piece has its own part of the slice.
            unsafe { memcpy::empty_slot(piece, target, source.bytes, threads.count) };
            Ok(())
        })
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
    let address = vec.as_mut_ptr().expose_provenance();
    os::prefer_huge_pages(address, span.bytes);
    // Faulting a page in leaves it in the cache, so a plain copy is the fastest.
    span.home().consume(
        span,
        Grain::Coarse { address },
        &|range: Range<usize>, piece: &[u8]| {
            let target = ptr::with_exposed_provenance_mut(address + range.start);
            // SAFETY: the capacity holds the span's bytes, and each piece has its own part of it.
            unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), target, piece.len()) };
            Ok(())
        },
    )?;
    // SAFETY: a download that succeeds writes every byte.
    unsafe { vec.set_len(source.len()) };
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
    #[track_caller]
    #[doc(alias = "clone_htod")]
    pub fn from_slice(on: &impl AsRef<Stream>, data: &[T]) -> Result<Self> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let mut buffer = Self::unset(stream, data.len())?;
        stream.upload(data, &mut buffer)?;
        Ok(buffer)
    }
}

impl<T: Pod> PageLockedMemory<T> {
    /// Makes pinned memory that holds a copy of `data`.
    ///
    /// # Errors
    /// `OutOfMemory`, after which the context still works.
    #[track_caller]
    pub fn from_slice(on: &impl AsRef<Stream>, data: &[T]) -> Result<Self> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let (mut memory, _) = Self::unset(stream, data.len())?;
        stream.upload(data, &mut memory)?;
        Ok(memory)
    }
}

impl<T: Pod> DeviceMemory<T> {
    /// Makes managed memory that holds a copy of `data`.
    ///
    /// # Errors
    /// As for [`Self::try_zeros`].
    #[track_caller]
    pub fn from_slice(on: &impl AsRef<Stream>, data: &[T]) -> Result<Self> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let mut memory = Self::try_zeros(stream, data.len())?;
        stream.upload(data, &mut memory)?;
        Ok(memory)
    }
}
