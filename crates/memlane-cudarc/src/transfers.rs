//! Transfers between plain slices and memory that cudarc owns.
//!
//! Each runs between cudarc's own wait for the slice's events and its recording of them, just where
//! cudarc would make its one call to the driver. A short transfer makes that same call, since
//! staging it would cost more than it saves.
//!
//! The driver returns from a long copy of pageable memory only as the last bytes arrive. Programs
//! rely on that: on the per-thread stream, or with tracking off, nothing else orders a reader on
//! another thread. So a staged upload waits for its stream.

use std::borrow::Cow;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, SyncOnDrop, result,
};
use memlane::{Error, ErrorKind, Memory, MemoryType, Result, Stream, ViewMut, interop};

use crate::call::Call;
use crate::cards::{context_and_buffering, stream_for};
use crate::error::from_cudarc;

/// Downloads of up to this many bytes are left to the driver.
const MAX_DIRECT_DOWNLOAD: usize = 256 << 10;
/// Uploads gain from staging later, since only ours end with a wait.
const MAX_DIRECT_UPLOAD: usize = 896 << 10;
/// The driver can buffer a shorter upload than this without waiting for a busy stream. Behind
/// unfinished work those are left to it too, so that they hold the caller up no longer than they did.
const MIN_UNBUFFERED: usize = 4 << 20;

/// Copies a slice to the device. It returns once `source` has been read.
///
/// Another thread or stream sees the data no later than after `memcpy_htod`: a short upload is that
/// call, and a long one has arrived when this returns.
///
/// # Errors
/// `LengthMismatch`, before anything moves. `InvalidArgument` if the target is of another context,
/// or the stream is being captured.
#[doc(alias = "memcpy_htod")]
pub fn upload<T: Pod>(
    stream: &Arc<CudaStream>,
    source: &[T],
    target: &mut impl DevicePtrMut<T>,
) -> Result<()> {
    Call::begin(stream)?.upload(source, target)
}

/// Copies device memory into a slice, and returns once that is filled.
///
/// # Errors
/// As for [`upload`].
#[doc(alias = "memcpy_dtoh")]
pub fn download<T: Pod>(
    stream: &Arc<CudaStream>,
    source: &impl DevicePtr<T>,
    target: &mut [T],
) -> Result<()> {
    let call = Call::begin(stream)?;
    call.check_context(source)?;
    check_lengths(source.len(), target.len())?;
    let (address, record) = source.device_ptr(stream);
    call.check_events()?;
    // SAFETY: the address is that of `source`, as long as `target`, and is only read.
    unsafe {
        if size_of_val(target) <= MAX_DIRECT_DOWNLOAD && is_pageable(target) {
            call.download_directly(address, target)?;
        } else {
            call.visit(address, target.len(), |ours, source| ours.download(&source, target))?;
        }
    }
    call.end(record)
}

/// Makes a `CudaSlice` that holds a copy of `data`. It returns as [`upload`] does.
///
/// # Errors
/// `OutOfMemory`, or as for [`upload`].
#[doc(alias = "clone_htod")]
pub fn from_slice<T: Pod + DeviceRepr>(
    stream: &Arc<CudaStream>,
    data: &[T],
) -> Result<CudaSlice<T>> {
    let call = Call::begin(stream)?;
    // SAFETY: the slice is returned only once every element has been written.
    let mut slice = unsafe { call.allocate(data.len()) }?;
    call.upload(data, &mut slice)?;
    Ok(slice)
}

/// Downloads device memory into a new `Vec`.
///
/// # Errors
/// `OutOfMemory` if the host has no room, or as for [`upload`].
#[doc(alias = "clone_dtoh")]
pub fn to_vec<T: Pod>(stream: &Arc<CudaStream>, source: &impl DevicePtr<T>) -> Result<Vec<T>> {
    let call = Call::begin(stream)?;
    call.check_context(source)?;
    let (address, record) = source.device_ptr(stream);
    call.check_events()?;
    let is_short = source.num_bytes() <= MAX_DIRECT_DOWNLOAD;
    let mut vec = Vec::<T>::with_capacity(if is_short { source.len() } else { 0 });
    // SAFETY: the address and the length are those of `source`, which is only read. A download that
    // succeeds has written every element.
    let vec = unsafe {
        if is_short && is_pageable(vec.spare_capacity_mut()) {
            call.download_directly(address, &mut vec.spare_capacity_mut()[..source.len()])?;
            vec.set_len(source.len());
            vec
        } else {
            call.visit(address, source.len(), |ours, source| {
                // The download runs on a stream that all callers share, so it must have nothing to
                // wait for.
                ours.synchronize()?;
                source.to_vec()
            })?
        }
    };
    call.end(record).map(|()| vec)
}

/// Only such a slice is left to the driver. It would use any other only when the stream gets there, and
/// where a registration was leaked it would copy the pages that those addresses once had.
fn is_pageable<T>(slice: &[T]) -> bool {
    slice.memory_type() == MemoryType::Host
}

/// The slice itself, or else a copy, unless that is not pageable either.
fn made_pageable<T: Pod>(slice: &[T]) -> Option<Cow<'_, [T]>> {
    if is_pageable(slice) {
        return Some(Cow::Borrowed(slice));
    }
    Some(Cow::Owned(slice.to_vec())).filter(|copy| is_pageable(copy))
}

fn check_lengths(source: usize, target: usize) -> Result<()> {
    if source == target {
        return Ok(());
    }
    let message = format!("the source has {source} elements, but the target has {target}");
    Err(Error::new(ErrorKind::LengthMismatch, message))
}

impl Call<'_> {
    fn upload<T: Pod>(&self, source: &[T], target: &mut impl DevicePtrMut<T>) -> Result<()> {
        self.check_context(target)?;
        check_lengths(source.len(), target.len())?;
        let (address, record) = target.device_ptr_mut(self.stream);
        self.check_events()?;
        let bytes = size_of_val(source);
        // Long enough for the end of an earlier upload, and short beside the driver's own copy.
        let grace = Duration::from_nanos(bytes as u64 / 64);
        let is_short =
            bytes <= MAX_DIRECT_UPLOAD || (bytes < MIN_UNBUFFERED && self.stays_busy(grace));
        // SAFETY: the address is that of `target`, as long as `source`, and was taken for writing.
        unsafe {
            if let Some(pageable) = is_short.then(|| made_pageable(source)).flatten() {
                self.upload_directly(bytemuck::cast_slice(&pageable), address)?;
            } else {
                self.visit(address, source.len(), |ours, mut target| {
                    ours.upload(source, &mut target)?;
                    ours.synchronize()
                })?;
            }
        }
        self.end(record)
    }

    /// # Safety
    /// The stream may write as many bytes at `address` as `source` has, which is pageable.
    unsafe fn upload_directly(&self, source: &[u8], address: u64) -> Result<()> {
        let (ctx, is_buffered) = context_and_buffering(self.stream.context())?;
        if source.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise. The driver has buffered `source` when it returns, or else
        // the copy is waited for.
        unsafe { result::memcpy_htod_async(address, source, self.stream.cu_stream()) }
            .and_then(|()| if is_buffered { Ok(()) } else { self.stream.synchronize() })
            .map_err(from_cudarc)?;
        interop::count_transfer(&ctx, true, source.len());
        Ok(())
    }

    /// # Safety
    /// The stream may read as many elements at `address` as `target` has, which is pageable. Any bytes
    /// are a `T`.
    unsafe fn download_directly<T>(&self, address: u64, target: &mut [T]) -> Result<()> {
        let (ctx, is_buffered) = context_and_buffering(self.stream.context())?;
        if size_of_val(target) == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, and either the driver or we wait for the copy.
        unsafe { result::memcpy_dtoh_async(target, address, self.stream.cu_stream()) }
            .and_then(|()| if is_buffered { Ok(()) } else { self.stream.synchronize() })
            .map_err(from_cudarc)?;
        interop::count_transfer(&ctx, false, size_of_val(target));
        Ok(())
    }

    /// Lets `work` use a slice's memory on our side of the stream.
    ///
    /// # Safety
    /// The address was taken on the stream, from a slice of `len` elements, for the kind of access
    /// that `work` makes. Its guard is dropped after this call.
    unsafe fn visit<T: Pod, R>(
        &self,
        address: u64,
        len: usize,
        work: impl FnOnce(&Stream, ViewMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        let ours = stream_for(self.stream)?;
        let handle = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: cudarc has put the stream behind the slice's earlier uses, and the guard puts its
        // later uses and its freeing behind the stream.
        unsafe { interop::with_memory(&ours, handle, len, |memory| work(&ours, memory)) }?
    }

    fn end(&self, record: SyncOnDrop<'_>) -> Result<()> {
        drop(record);
        self.check_events()
    }
}
