//! Where a pipeline's results go. Each kind takes its shortest way from the device.

use std::fmt;
use std::io::Write;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::end::End;
use crate::context::Context;
use crate::context::Stream;
use crate::file::AtomicFile;
use crate::memory::{Continuous, DeviceBuffer, PageLockedMemory, SpanMut, Target};
use crate::order::Stamp;
use crate::staging::Grain;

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
    outlet: End<Outlet<'a, E>>,
    element: PhantomData<fn(T)>,
}

enum Outlet<'a, E> {
    Slice(&'a mut [u8]),
    Memory(SpanMut<'a>),
    File(AtomicFile),
    Writer(Box<dyn Write + Send + 'a>),
    Function(Box<Take<'a, E>>),
    Nowhere,
}

impl<'a, T: Pod, E: From<Error>> ChunkSink<'a, T, E> {
    fn new(outlet: Outlet<'a, E>) -> Self {
        Self { outlet: End::Ready(outlet), element: PhantomData }
    }

    /// A plain slice, which several threads fill from its start. A result that does not fit is
    /// `LengthMismatch`. For pinned memory use [`Self::memory`].
    pub fn slice(data: &'a mut [T]) -> Self {
        Self::new(Outlet::Slice(bytemuck::cast_slice_mut(data)))
    }

    /// Any memory object or view, filled as a slice is. The device copies to pinned memory directly.
    pub fn memory<D: Target<T>>(memory: &'a mut D) -> Self {
        Self::new(Outlet::Memory(memory.span_mut()))
    }

    /// A file, which several threads write. As with [`Stream::save`] it appears whole or not at all,
    /// so it may be the source's. For a pipe use [`Self::writer`].
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self { outlet: End::File(path.as_ref().to_owned()), element: PhantomData }
    }

    /// A writer, which is given each result's bytes from pinned memory, and flushed at the end.
    pub fn writer(writer: impl Write + Send + 'a) -> Self {
        Self::new(Outlet::Writer(Box::new(writer)))
    }

    /// Calls `take` with each result, in pinned memory.
    pub fn from_fn(mut take: impl FnMut(&[T]) -> Result<(), E> + Send + 'a) -> Self {
        Self::new(Outlet::Function(Box::new(move |bytes| match bytemuck::try_cast_slice(bytes) {
            Ok(elements) => take(elements),
            // It is empty, or `T` needs a stricter alignment than pinned memory has.
            Err(_) => {
                let mut copy = vec![T::zeroed(); bytes.len() / size_of::<T>()];
                bytemuck::cast_slice_mut(&mut copy).copy_from_slice(bytes);
                take(&copy)
            }
        })))
    }

    /// Downloads nothing, for work that leaves its result on the device.
    pub fn discard() -> Self {
        Self::new(Outlet::Nowhere)
    }

    pub(super) fn open(self, ctx: &Context) -> Result<Drain<'a, E>> {
        let outlet = self.outlet.open(|path| AtomicFile::create(path).map(Outlet::File))?;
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
            // Helpers would wait for it too, when they could be uploading.
            computed.work.wait()?;
        }
        match &mut self.outlet {
            Outlet::Slice(all) => {
                let range = place(all.len())?;
                stream.download_bytes(source, &mut all[range])?;
            }
            Outlet::File(file) => {
                let write =
                    |part: Range<usize>, bytes: &[u8]| file.write_at(at + part.start as u64, bytes);
                stream.consume(source, Grain::Coarse { address: 0 }, &write)?;
            }
            Outlet::Memory(all) => {
                let range = place(all.len())?;
                stream.copy_span(source, all.reborrow().part(range))?;
                download = Some(stream.timeline().now_exactly());
            }
            Outlet::Writer(_) | Outlet::Function(_) => {
                let target = pinned.insert(PageLockedMemory::unset(stream, source.bytes)?.0);
                stream.copy_span(source, target.part.span_mut())?;
                download = Some(stream.timeline().now_exactly());
            }
            Outlet::Nowhere => {}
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
        self.stream.shared().gate.check()?;
        match self.outlet {
            Outlet::File(file) => file.publish()?,
            Outlet::Writer(mut writer) => writer.flush().map_err(cannot_write_to_sink)?,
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
