//! memlane's transfers on memory that cudarc owns.
//!
//! Each runs between cudarc's own wait for the slice's events and its recording of them, just where
//! cudarc would make its one call to the driver.

use std::path::Path;
use std::sync::Arc;
use std::{fs, ptr};

use bytemuck::Pod;
use cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, SyncOnDrop,
};
use memlane::{Error, ErrorKind, FileLoader, Result, Stream, View, ViewMut, interop};

use crate::cards::stream_for;
use crate::error::from_cudarc;

/// A file that reports no more than this is read to its end, since such sizes are often untrue.
const MAX_UNTRUSTED: u64 = 64 << 10;

/// Copies a slice to the device. It returns once `source` has been read.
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
    writing(stream, target, |ours, mut target| ours.upload(source, &mut target))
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
    reading(stream, source, |ours, source| ours.download(&source, target))
}

/// Makes a `CudaSlice` that holds a copy of `data`. It returns once `data` has been read.
///
/// # Errors
/// `OutOfMemory`, or as for [`upload`].
#[doc(alias = "clone_htod")]
pub fn from_slice<T: Pod + DeviceRepr>(
    stream: &Arc<CudaStream>,
    data: &[T],
) -> Result<CudaSlice<T>> {
    // SAFETY: the slice is returned only once every element has been written.
    let mut slice = unsafe { allocate(stream, data.len()) }?;
    upload(stream, data, &mut slice)?;
    Ok(slice)
}

/// Downloads device memory into a new `Vec`.
///
/// # Errors
/// `OutOfMemory` if the host has no room, or as for [`upload`].
#[doc(alias = "clone_dtoh")]
pub fn to_vec<T: Pod>(stream: &Arc<CudaStream>, source: &impl DevicePtr<T>) -> Result<Vec<T>> {
    reading(stream, source, |ours, source| {
        // The download runs on a stream that all callers share, so it must have nothing to wait for.
        ours.synchronize()?;
        source.to_vec()
    })
}

/// Loads a whole file into a new `CudaSlice`. A regular file is never held whole on the host.
///
/// # Errors
/// `Io`, with the path, if the file cannot be read or changes its size; `OutOfMemory`.
pub fn from_file(stream: &Arc<CudaStream>, path: impl AsRef<Path>) -> Result<CudaSlice<u8>> {
    let path = path.as_ref();
    let cannot_read = |cause| Error::io(format!("cannot read {path:?}"), cause);
    let about = fs::metadata(path).map_err(cannot_read)?;
    if !about.is_file() || about.len() <= MAX_UNTRUSTED {
        return from_slice(stream, &fs::read(path).map_err(cannot_read)?);
    }
    // SAFETY: the slice is returned only once every byte has been written.
    let mut slice = unsafe { allocate(stream, about.len().try_into().unwrap_or(usize::MAX)) }
        .map_err(|error| error.context(format!("loading {path:?}")))?;
    load_into(stream, path, 0, &mut slice)?;
    if fs::metadata(path).is_ok_and(|now| now.len() != about.len()) {
        let message = format!("{path:?} changed its size while it was read");
        return Err(Error::new(ErrorKind::Io, message));
    }
    Ok(slice)
}

/// Fills `target` with a file's bytes from `offset` on. It returns once they have been read.
///
/// # Errors
/// As for [`FileLoader::load_into`] and [`upload`].
pub fn load_into<T: Pod>(
    stream: &Arc<CudaStream>,
    path: impl AsRef<Path>,
    offset: u64,
    target: &mut impl DevicePtrMut<T>,
) -> Result<()> {
    writing(stream, target, |ours, mut target| {
        FileLoader::new(ours).load_into(path, offset, &mut target)
    })
}

/// # Safety
/// No element is read before it is written.
unsafe fn allocate<T: DeviceRepr>(stream: &Arc<CudaStream>, len: usize) -> Result<CudaSlice<T>> {
    check_not_captured(stream)?;
    // SAFETY: the caller's promise.
    unsafe { stream.alloc(len) }.map_err(from_cudarc)
}

/// Asked before cudarc allocates, waits or records, each of which would enter the graph or break it.
fn check_not_captured(stream: &CudaStream) -> Result<()> {
    use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as NONE;
    if stream.capture_status().map_err(from_cudarc)? == NONE {
        return Ok(());
    }
    let message = "the stream is being captured, and a staged transfer cannot be replayed";
    Err(Error::new(ErrorKind::InvalidArgument, message))
}

/// Our side of `stream`, if it can transfer `slice`.
fn prepare<T>(stream: &Arc<CudaStream>, slice: &impl DeviceSlice<T>) -> Result<Stream> {
    let (own, home) = (stream.context(), slice.stream().context());
    if own.cu_ctx() != home.cu_ctx() {
        let message = format!(
            "the slice, on cuda:{}, and the stream, on cuda:{}, are in different contexts",
            home.ordinal(),
            own.ordinal(),
        );
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    check_not_captured(stream)?;
    stream_for(stream)
}

fn reading<T: Pod, R>(
    stream: &Arc<CudaStream>,
    source: &impl DevicePtr<T>,
    work: impl FnOnce(&Stream, View<'_, T>) -> Result<R>,
) -> Result<R> {
    let ours = prepare(stream, source)?;
    // SAFETY: the pointer is the slice's, and `work` can only read it.
    unsafe {
        visit(stream, &ours, source.device_ptr(stream), source.len(), |memory| {
            work(&ours, memory.view(..))
        })
    }
}

fn writing<T: Pod, R>(
    stream: &Arc<CudaStream>,
    target: &mut impl DevicePtrMut<T>,
    work: impl FnOnce(&Stream, ViewMut<'_, T>) -> Result<R>,
) -> Result<R> {
    let (ours, len) = (prepare(stream, target)?, target.len());
    // SAFETY: the pointer is the slice's, and was taken for writing.
    unsafe {
        visit(stream, &ours, target.device_ptr_mut(stream), len, |memory| work(&ours, memory))
    }
}

/// # Safety
/// The address and its guard were taken on `stream`, of a slice of `len` elements, for the kind of
/// access that `work` makes.
unsafe fn visit<T: Pod, R>(
    stream: &CudaStream,
    ours: &Stream,
    (address, record): (u64, SyncOnDrop<'_>),
    len: usize,
    work: impl FnOnce(ViewMut<'_, T>) -> Result<R>,
) -> Result<R> {
    // cudarc reports a failure to wait, or to record, only here.
    let check = || stream.context().check_err().map_err(from_cudarc);
    check()?;
    let handle = ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: cudarc has put the stream behind the slice's earlier uses, and `record` puts its later
    // uses and its freeing behind the stream.
    let value = unsafe { interop::with_memory(ours, handle, len, work) }??;
    drop(record);
    check().map(|()| value)
}
