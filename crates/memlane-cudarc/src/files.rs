//! Loading files into memory that cudarc owns, with memlane's loader.
//!
//! Each load replaces a `clone_htod` or `memcpy_htod`, so like a long upload it waits for its stream.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtrMut};
use memlane::{Error, ErrorKind, Result, Source};

use crate::borrowable::Borrowable;
use crate::call::Call;
use crate::cards::stream_for;

/// A file that reports no more than this is read to its end, since such sizes are often untrue.
const MAX_UNTRUSTED: u64 = 64 << 10;

/// Loads a whole file into a new `CudaSlice`. [`FileLoader`] has options.
///
/// # Errors
/// As for [`FileLoader::load`].
pub fn from_file(stream: &Arc<CudaStream>, path: impl AsRef<Path>) -> Result<CudaSlice<u8>> {
    FileLoader::new(stream).load(path)
}

/// Fills `target` with a file's bytes from `offset` on. [`FileLoader`] has options.
///
/// # Errors
/// As for [`FileLoader::load_into`].
pub fn load_into<T: Pod>(
    stream: &Arc<CudaStream>,
    path: impl AsRef<Path>,
    offset: u64,
    target: &mut impl DevicePtrMut<T>,
) -> Result<()> {
    FileLoader::new(stream).load_into(path, offset, target)
}

/// [`memlane::FileLoader`] for cudarc's slices. Each load has arrived on the device when it returns.
///
/// ```no_run
/// let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
/// let weights = memlane_cudarc::FileLoader::new(&stream)
///     .direct_io(true)
///     .on_progress(|done, total| println!("{done} of {total:?} bytes"))
///     .load("weights.bin")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FileLoader<'a> {
    pub(crate) stream: Arc<CudaStream>,
    direct: bool,
    progress: Box<dyn FnMut(u64, Option<u64>) + Send + 'a>,
}

impl<'a> FileLoader<'a> {
    /// A loader that allocates and works on `stream`.
    pub fn new(stream: &Arc<CudaStream>) -> Self {
        Self { stream: Arc::clone(stream), direct: false, progress: Box::new(|_, _| {}) }
    }

    /// As [`memlane::FileLoader::direct_io`].
    #[must_use]
    #[doc(alias = "O_DIRECT")]
    pub fn direct_io(self, direct: bool) -> Self {
        Self { direct, ..self }
    }

    /// As [`memlane::FileLoader::on_progress`].
    #[must_use]
    pub fn on_progress(self, report: impl FnMut(u64, Option<u64>) + Send + 'a) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Loads a whole file, or a pipe, into a new `CudaSlice`. The host never holds all of it, so a pipe
    /// for a moment takes twice its size on the device.
    ///
    /// # Errors
    /// `Io`, with the path, if the file cannot be read or changes its size; `OutOfMemory`.
    /// `InvalidArgument` if the stream is being captured.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<CudaSlice<u8>> {
        let (path, stream) = (path.as_ref(), Arc::clone(&self.stream));
        let call = Call::begin(&stream)?;
        // SAFETY: the slice is returned only once every byte has been written.
        let allocate = |len| unsafe { call.allocate(len) };
        let loading = |error: Error| error.context(format!("loading {path:?}"));

        let size = || fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len());
        let Some(len) = size().filter(|&len| len > MAX_UNTRUSTED) else {
            // Only reading tells the size, so the bytes pass through a buffer of memlane's.
            let ours = stream_for(&stream)?;
            let buffer = self.on(&ours).load(path)?;
            let mut slice = allocate(Source::len(&buffer)).map_err(loading)?;
            call.borrow(&ours, &mut slice, |mut target| ours.copy(&buffer, &mut target))??;
            ours.synchronize()?;
            drop(buffer);
            // Nothing else here allocates from memlane's pool, where a large buffer would stay.
            if slice.len() as u64 > MAX_UNTRUSTED {
                ours.context().trim()?;
            }
            return Ok(slice);
        };
        let mut slice = allocate(len.try_into().unwrap_or(usize::MAX)).map_err(loading)?;
        self.load_into(path, 0, &mut slice)?;
        if size().is_some_and(|now| now != len) {
            let message = format!("{path:?} changed its size while it was read");
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(slice)
    }

    /// Fills `target` with a file's bytes from `offset` on.
    ///
    /// # Errors
    /// As for [`memlane::FileLoader::load_into`] and [`upload`](crate::upload).
    pub fn load_into<T: Pod>(
        &mut self,
        path: impl AsRef<Path>,
        offset: u64,
        target: &mut impl DevicePtrMut<T>,
    ) -> Result<()> {
        self.fill(target, |loader, mut target| loader.load_into(path, offset, &mut target))
    }

    /// Lets memlane's loader fill `targets`, and waits for that.
    pub(crate) fn fill<Kind, B: Borrowable<Kind>>(
        &mut self,
        targets: B,
        load: impl FnOnce(&mut memlane::FileLoader<'_>, B::Views<'_>) -> Result<()>,
    ) -> Result<()> {
        let stream = Arc::clone(&self.stream);
        let (call, ours) = (Call::begin(&stream)?, stream_for(&stream)?);
        call.borrow(&ours, targets, |views| load(&mut self.on(&ours), views))??;
        ours.synchronize()
    }

    fn on(&mut self, ours: &memlane::Stream) -> memlane::FileLoader<'_> {
        memlane::FileLoader::new(ours).direct_io(self.direct).on_progress(&mut self.progress)
    }
}

impl fmt::Debug for FileLoader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileLoader")
            .field("stream", &self.stream)
            .field("direct_io", &self.direct)
            .finish_non_exhaustive()
    }
}
