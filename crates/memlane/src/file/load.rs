//! The loader and its options, and loads of one file.

#![forbid(unsafe_code)]

use std::fmt;
use std::path::Path;

use bytemuck::Pod;
use memlane_core::{Error, Result};

use super::Input;
use crate::context::{Activity, Stream};
use crate::memory::{DeviceBuffer, SpanMut, Target};
use crate::tracking::Caller;

/// A file that claims no more than this is read to its end, as a pipe is. Those that the system
/// makes up as they are read claim no size, or one page.
pub(crate) const MAX_UNTRUSTED: u64 = 64 << 10;
/// The bytes of a pipe that are held on the host at once.
const PIPE_CHUNK: usize = 8 << 20;

/// Loads files, or ranges of them, onto a device, with options.
///
/// Each load returns once the files have been read; later work on the memory waits for the rest.
///
/// ```
/// use memlane::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("data.bin");
/// let ctx = Context::new()?;
/// ctx.stream().save(&DeviceBuffer::from_slice(&ctx, b"header payload")?, &path)?;
///
/// let mut loader = FileLoader::new(&ctx).on_progress(|done, total| println!("{done} of {total:?}"));
/// let parts = loader.load_ranges(&[FileRange::new(&path, 7..14), FileRange::new(&path, 0..4)])?;
/// assert_eq!(parts[0].to_vec()?, b"payload");
/// assert_eq!(parts[1].to_vec()?, b"head");
/// # Ok::<(), memlane::Error>(())
/// ```
pub struct FileLoader<'a> {
    pub(super) stream: Stream,
    pub(super) direct: bool,
    pub(super) progress: Box<dyn FnMut(u64, Option<u64>) + Send + 'a>,
}

impl<'a> FileLoader<'a> {
    /// A loader that works on a context's stream, or on the stream given.
    pub fn new(on: &impl AsRef<Stream>) -> Self {
        Self { stream: on.as_ref().clone(), direct: false, progress: Box::new(|_, _| {}) }
    }

    /// Reads past the system's file cache. That is faster for a file that is not cached, and far
    /// slower for one that is. Where the file system refuses, the cache is used after all.
    #[must_use]
    #[doc(alias = "O_DIRECT")]
    pub fn direct_io(self, direct: bool) -> Self {
        Self { direct, ..self }
    }

    /// Calls `report` with the bytes read so far and their total, which a pipe lacks. It is called
    /// on the loading thread, every few MiB, and last with all the bytes. A group's `sleep` waits for
    /// a load into that group, so `report` must not call it.
    #[must_use]
    pub fn on_progress(self, report: impl FnMut(u64, Option<u64>) + Send + 'a) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Loads a whole file. It may be a pipe, which for a moment takes twice its size on the device.
    ///
    /// # Errors
    /// `Io` with the path and the cause, also if the file shrinks or grows meanwhile; `OutOfMemory`.
    #[track_caller]
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<DeviceBuffer<u8>> {
        let _caller = Caller::enter();
        self.load_whole(path.as_ref())
    }

    fn load_whole(&mut self, path: &Path) -> Result<DeviceBuffer<u8>> {
        self.stream.shared().gate.check()?;
        let input = Input::open(path, self.direct)?;
        let (_, _ticket) = self.stream.arena_for_buffers(Activity::Call)?;
        let Some(len) = input.len.filter(|&len| len > MAX_UNTRUSTED) else {
            return self.load_to_end(input);
        };
        let bytes = input.check_range(&(0..len))?;
        let allocate = || DeviceBuffer::unset(&self.stream, bytes);
        let mut buffer = (self.stream.while_staging_warms_up(bytes, allocate))
            .map_err(|error| error.context(input.loading()))?;
        self.read_into(&input, 0, buffer.part.span_mut())?;
        input.check_ends_at(len)?;
        Ok(buffer)
    }

    /// Fills `target` with the bytes of a file from `offset` on.
    ///
    /// # Errors
    /// `InvalidArgument`, before anything moves, if the file ends too soon or has no size. After
    /// `Io` the target may be part written.
    pub fn load_into<T: Pod>(
        &mut self,
        path: impl AsRef<Path>,
        offset: u64,
        target: &mut impl Target<T>,
    ) -> Result<()> {
        let (input, span) = (Input::open_sized(path.as_ref(), self.direct)?, target.span_mut());
        input.check_range(&(offset..offset.saturating_add(span.len() as u64)))?;
        self.read_into(&input, offset, span)
    }

    /// Fills `target` from `offset` on. The range has been checked.
    fn read_into(&mut self, input: &Input, offset: u64, target: SpanMut<'_>) -> Result<()> {
        let total = target.len() as u64;
        input.load_reporting(&self.stream, offset, target, &mut |done| {
            (self.progress)(done, Some(total));
        })?;
        (self.progress)(total, Some(total));
        Ok(())
    }

    /// Loads an input whose size is not known, or not to be trusted, in parts that are joined at the end.
    fn load_to_end(&mut self, mut input: Input) -> Result<DeviceBuffer<u8>> {
        let (mut parts, mut total, name) = (Vec::new(), 0, input.loading());
        let loading = |error: Error| error.context(name.clone());
        loop {
            let bytes = input.read_ahead(PIPE_CHUNK)?;
            let mut part = DeviceBuffer::<u8>::unset(&self.stream, bytes).map_err(loading)?;
            input.load(&self.stream, 0, part.part.span_mut()).map_err(loading)?;
            parts.push(part);
            total += bytes;
            let ended = bytes < PIPE_CHUNK;
            (self.progress)(total as u64, ended.then_some(total as u64));
            if ended {
                break;
            }
        }
        if parts.len() == 1 {
            return Ok(parts.swap_remove(0));
        }
        let mut whole = DeviceBuffer::unset(&self.stream, total).map_err(loading)?;
        for (part, mut place) in parts.iter().zip(whole.chunk_views_mut(PIPE_CHUNK)) {
            self.stream.copy(part, &mut place)?;
        }
        Ok(whole)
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

impl DeviceBuffer<u8> {
    /// Loads a whole file. [`FileLoader`] has options, such as a report of progress.
    ///
    /// # Errors
    /// As for [`FileLoader::load`].
    #[track_caller]
    pub fn from_file(on: &impl AsRef<Stream>, path: impl AsRef<Path>) -> Result<Self> {
        let _caller = Caller::enter();
        FileLoader::new(on).load(path)
    }
}
