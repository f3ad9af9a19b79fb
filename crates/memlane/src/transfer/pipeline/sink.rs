//! Where a pipeline's results go. Each kind takes its shortest way from the device.

use std::fmt;
use std::io::Write;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::memory::{Continuous, DeviceBuffer, PageLockedMemory, Span, Target};
use crate::order::Stamp;
use crate::os;
use crate::stream::Stream;
use crate::transfer::file::{Draft, cannot_write};
use crate::transfer::plan::Grain;
use crate::transfer::staged::Host;

type Take<'a, E> = dyn FnMut(&[u8]) -> Result<(), E> + Send + 'a;

/// The output of a [`Pipeline`](crate::Pipeline). It is written on a thread of the pipeline's, and
/// each result follows the last with no gap.
///
/// ```
/// use memlane::prelude::*;
///
/// let mut all = Vec::new();
/// let sink = ChunkSink::from_fn(|chunk: &[u8]| Ok(all.extend_from_slice(chunk)));
/// let pipeline = Pipeline::new(&Context::new()?).chunk_len(3);
/// pipeline.run(ChunkSource::slice(b"one two"), sink, |_, mut chunk| -> memlane::Result<_> {
///     Ok(chunk.split_off(1))
/// })?;
/// assert_eq!(all, b"netw");
/// # Ok::<(), memlane::Error>(())
/// ```
#[must_use = "nothing is written until a pipeline runs"]
pub struct ChunkSink<'a, T, E = Error> {
    destination: Destination<'a, E>,
    element: PhantomData<fn(T)>,
}

enum Destination<'a, E> {
    Slice(&'a mut [u8]),
    /// Borrowed mutably.
    Memory(Span<'a>),
    File(PathBuf),
    Writer(Box<dyn Write + Send + 'a>),
    Function(Box<Take<'a, E>>),
    Nowhere,
}

impl<'a, T: Pod, E: From<Error>> ChunkSink<'a, T, E> {
    fn new(destination: Destination<'a, E>) -> Self {
        Self { destination, element: PhantomData }
    }

    /// A plain slice, which several threads fill from its start. A result that does not fit is
    /// `LengthMismatch`. For pinned memory use [`Self::memory`].
    pub fn slice(data: &'a mut [T]) -> Self {
        Self::new(Destination::Slice(bytemuck::cast_slice_mut(data)))
    }

    /// Any memory object or view, filled as a slice is. The device copies to pinned memory directly.
    pub fn memory<D: Target<T>>(memory: &'a mut D) -> Self {
        Self::new(Destination::Memory(D::span(memory)))
    }

    /// A file, which several threads write. As with [`Stream::save`] it appears whole or not at all,
    /// so it may be the source's. For a pipe use [`Self::writer`].
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self::new(Destination::File(path.as_ref().to_owned()))
    }

    /// A writer, which is given each result's bytes from pinned memory, and flushed at the end.
    pub fn writer(writer: impl Write + Send + 'a) -> Self {
        Self::new(Destination::Writer(Box::new(writer)))
    }

    /// Calls `take` with each result, in pinned memory.
    pub fn from_fn(mut take: impl FnMut(&[T]) -> Result<(), E> + Send + 'a) -> Self {
        // An empty slice of bytes need not be aligned for `T`.
        Self::new(Destination::Function(Box::new(move |bytes| {
            take(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
        })))
    }

    /// Downloads nothing, for work that leaves its result on the device.
    pub fn discard() -> Self {
        Self::new(Destination::Nowhere)
    }

    pub(super) fn open(&mut self, ctx: &Context) -> Result<Drain<'_, E>> {
        let outlet = match &mut self.destination {
            Destination::Slice(bytes) => Outlet::Slice(bytes),
            Destination::Memory(span) => Outlet::Memory(*span),
            Destination::File(path) => {
                Outlet::File(Draft::beside(path).map_err(|cause| cannot_write(path, cause))?, path)
            }
            Destination::Writer(writer) => Outlet::Writer(writer),
            Destination::Function(take) => Outlet::Function(take),
            Destination::Nowhere => Outlet::Nowhere,
        };
        Ok(Drain { stream: ctx.create_stream()?, outlet, element: size_of::<T>(), done: 0 })
    }
}

impl<T, E> fmt::Debug for ChunkSink<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChunkSink").finish_non_exhaustive()
    }
}

/// An open sink, which downloads results on a stream of its own.
pub(super) struct Drain<'a, E> {
    stream: Stream,
    outlet: Outlet<'a, E>,
    element: usize,
    /// The bytes whose download has begun.
    done: u64,
}

enum Outlet<'a, E> {
    Slice(&'a mut [u8]),
    /// Borrowed mutably.
    Memory(Span<'a>),
    File(Draft, &'a Path),
    Writer(&'a mut (dyn Write + Send)),
    Function(&'a mut Take<'a, E>),
    Nowhere,
}

/// What the user's work made of a chunk.
pub(super) struct Computed {
    pub(super) result: DeviceBuffer<u8>,
    /// Covers that work.
    pub(super) work: Stamp,
}

/// A result on its way out. It is kept until then, so that its block is idle when it is next used.
pub(super) struct Leaving {
    computed: Computed,
    download: Option<Stamp>,
    pinned: Option<PageLockedMemory<u8>>,
}

impl Leaving {
    /// Whether it is known that ending it would not wait for the device.
    pub(super) fn has_arrived(&self) -> bool {
        self.computed.work.is_known_done() && self.download.iter().all(Stamp::is_known_done)
    }
}

impl<E: From<Error>> Drain<'_, E> {
    /// Whether it takes memory from the pinned pool.
    pub(super) fn pins(&self) -> bool {
        matches!(self.outlet, Outlet::Writer(_) | Outlet::Function(_))
    }

    /// Starts a result's download. One that is staged also finishes.
    pub(super) fn begin(&mut self, computed: Computed) -> Result<Leaving> {
        let (stream, at, source) = (&self.stream, self.done, computed.result.part.span());
        let place = |room: usize| place_within(room, at, source.bytes, self.element);
        let (mut pinned, mut download) = (None, None);
        if matches!(self.outlet, Outlet::Slice(_) | Outlet::File(..)) {
            // Workers would wait for it too, when they could be uploading.
            computed.work.wait()?;
        }
        // SAFETY: each target is as long as the source, and is borrowed mutably or new.
        unsafe {
            match &mut self.outlet {
                Outlet::Slice(all) => {
                    let range = place(all.len())?;
                    stream.download_bytes(source, all[range].as_mut_ptr())?;
                }
                Outlet::File(draft, path) => {
                    let write = |part: Range<usize>, piece: &[u8]| {
                        os::write_all_at(&draft.file, piece, at + part.start as u64)
                            .map_err(|cause| cannot_write(path, cause))
                    };
                    stream.exchange(
                        source,
                        Grain::Coarse { address: 0 },
                        Host::Consumes(&write),
                    )?;
                }
                Outlet::Memory(all) => {
                    stream.copy_span(source, all.part(place(all.bytes)?))?;
                    download = Some(stream.timeline().now_exactly());
                }
                Outlet::Writer(_) | Outlet::Function(_) => {
                    let target = pinned.insert(PageLockedMemory::unset(stream, source.bytes)?.0);
                    stream.copy_span(source, target.part.span())?;
                    download = Some(stream.timeline().now_exactly());
                }
                Outlet::Nowhere => {}
            }
        }
        self.done += source.bytes as u64;
        Ok(Leaving { computed, download, pinned })
    }

    /// Waits for a result and hands it over. Returns its size.
    pub(super) fn end(
        &mut self,
        Leaving { computed, download, pinned }: Leaving,
    ) -> Result<usize, E> {
        download.iter().chain([&computed.work]).try_for_each(Stamp::wait)?;
        let bytes = pinned.as_ref().map_or(Ok(&[][..]), Continuous::try_as_slice)?;
        match &mut self.outlet {
            Outlet::Writer(writer) => writer.write_all(bytes).map_err(cannot_write_to_sink)?,
            Outlet::Function(take) => take(bytes)?,
            _ => {}
        }
        Ok(computed.result.len())
    }

    /// Ends a run that has succeeded, and returns the bytes taken.
    pub(super) fn close(self) -> Result<u64> {
        self.stream.shared().driver.check()?;
        match self.outlet {
            Outlet::File(draft, path) => {
                draft.publish().map_err(|cause| cannot_write(path, cause))?
            }
            Outlet::Writer(writer) => writer.flush().map_err(cannot_write_to_sink)?,
            _ => {}
        }
        Ok(self.done)
    }
}

/// Where `bytes` go in a sink of `room` bytes that holds `at` already.
fn place_within(room: usize, at: u64, bytes: usize, element: usize) -> Result<Range<usize>> {
    let range = at as usize..at as usize + bytes;
    if range.end <= room {
        return Ok(range);
    }
    let (room, needed) = (room / element, range.end / element);
    let message = format!("the sink holds {room} elements, but the results so far have {needed}");
    Err(Error::new(ErrorKind::LengthMismatch, message))
}

fn cannot_write_to_sink(cause: std::io::Error) -> Error {
    Error::io("cannot write to the pipeline's sink", cause)
}
