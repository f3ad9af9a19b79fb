//! Where a pipeline's chunks come from. Each kind takes its shortest way to the device.

use std::fmt;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::path::Path;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::end::End;
use crate::context::Context;
use crate::context::Stream;
use crate::file::{Input, MAX_UNTRUSTED};
use crate::memory::{Continuous, DeviceBuffer, PageLockedMemory, Source, Span};

/// Fills the start of a chunk, and returns how many bytes; 0 at the end.
type Fill<'a, E> = Box<dyn FnMut(&mut [u8]) -> Result<usize, E> + Send + 'a>;

/// The input of a [`Pipeline`](crate::Pipeline). It is read on a thread of the pipeline's.
///
/// ```
/// use memlane::prelude::*;
///
/// let mut numbers = 0..1000;
/// let source = ChunkSource::from_fn(|chunk: &mut [u32]| {
///     Ok(chunk.iter_mut().zip(&mut numbers).map(|(place, number)| *place = number).count())
/// });
/// let pipeline = Pipeline::new(&Context::new()?).chunk_len(300);
/// let count = pipeline.run(source, ChunkSink::discard(), |_, chunk| Ok::<_, memlane::Error>(chunk))?;
/// assert_eq!(count, 1000);
/// # Ok::<(), memlane::Error>(())
/// ```
#[must_use = "nothing is read until a pipeline runs"]
pub struct ChunkSource<'a, T, E = Error> {
    supply: End<Supply<'a, E>>,
    element: PhantomData<fn() -> T>,
}

enum Supply<'a, E> {
    Slice(&'a [u8]),
    Memory(Span<'a>),
    /// With its size, which is to be trusted.
    File(Input, u64),
    Reader(Reader<'a>),
    Function(Fill<'a, E>),
}

impl<'a, T: Pod, E: From<Error>> ChunkSource<'a, T, E> {
    fn new(supply: Supply<'a, E>) -> Self {
        Self { supply: End::Ready(supply), element: PhantomData }
    }

    /// A plain slice, which several threads stage. For pinned memory use [`Self::memory`].
    pub fn slice(data: &'a [T]) -> Self {
        Self::new(Supply::Slice(bytemuck::cast_slice(data)))
    }

    /// Any memory object or view. The device copies pinned memory directly.
    pub fn memory(memory: &'a impl Source<T>) -> Self {
        Self::new(Supply::Memory(memory.span()))
    }

    /// A file of elements in the host's byte order, which several threads read. It may be a pipe.
    /// One that ends inside an element is `InvalidData`, and one that changes its size is `Io`.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self { supply: End::File(path.as_ref().to_owned()), element: PhantomData }
    }

    /// The bytes of a reader, read straight into pinned memory. It needs no buffer of its own. If
    /// it ends inside an element, that is `InvalidData`.
    pub fn reader(reader: impl Read + Send + 'a) -> Self {
        Self::new(Supply::Reader(Reader::new(
            reader,
            "the pipeline's source".to_owned(),
            size_of::<T>(),
        )))
    }

    /// Calls `fill` with a chunk of pinned memory, which holds zeros or an earlier chunk. It returns
    /// how many elements it has set, and 0 when there are no more.
    pub fn from_fn(mut fill: impl FnMut(&mut [T]) -> Result<usize, E> + Send + 'a) -> Self {
        Self::new(Supply::Function(Box::new(move |bytes| {
            let chunk: &mut [T] = bytemuck::cast_slice_mut(bytes);
            match fill(chunk)? {
                len if len <= chunk.len() => Ok(len * size_of::<T>()),
                len => {
                    let message =
                        format!("the source claims {len} elements in a chunk of {}", chunk.len());
                    Err(Error::new(ErrorKind::InvalidArgument, message).into())
                }
            }
        })))
    }

    pub(super) fn open(self, ctx: &Context) -> Result<Feed<'a, E>> {
        let supply = self.supply.open(|path| {
            let (name, input) = (format!("{path:?}"), Input::open(path, false)?);
            match input.len.filter(|&len| len > MAX_UNTRUSTED) {
                Some(len) => {
                    check_whole(&name, len, size_of::<T>()).map(|()| Supply::File(input, len))
                }
                None => Ok(Supply::Reader(Reader::new(input.file, name, size_of::<T>()))),
            }
        })?;
        Ok(Feed {
            stream: ctx.create_stream()?,
            supply,
            pinned: [None, None],
            chunk: 0,
            done: 0,
            most: None,
        })
    }
}

impl<T, E> fmt::Debug for ChunkSource<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChunkSource").finish_non_exhaustive()
    }
}

fn check_whole(name: &str, bytes: u64, element: usize) -> Result<()> {
    if bytes.is_multiple_of(element as u64) {
        return Ok(());
    }
    let message = format!("{name} has {bytes} bytes, so it ends inside an element of {element}");
    Err(Error::new(ErrorKind::InvalidData, message))
}

/// Fills whole chunks, however little each read gives.
struct Reader<'a> {
    inner: Box<dyn Read + Send + 'a>,
    name: String,
    element: usize,
    total: u64,
    /// A reader that has ended is not asked again, since a terminal would wait for more.
    ended: bool,
}

impl<'a> Reader<'a> {
    fn new(inner: impl Read + Send + 'a, name: String, element: usize) -> Self {
        Self { inner: Box::new(inner), name, element, total: 0, ended: false }
    }

    fn fill(&mut self, chunk: &mut [u8]) -> Result<usize> {
        let (name, mut filled) = (&self.name, 0);
        while !self.ended && filled < chunk.len() {
            match self.inner.read(&mut chunk[filled..]) {
                Ok(0) => self.ended = true,
                Ok(count) if count <= chunk.len() - filled => filled += count,
                Ok(count) => {
                    let room = chunk.len() - filled;
                    let message = format!("{name} claims to have read {count} bytes into {room}");
                    return Err(Error::new(ErrorKind::InvalidArgument, message));
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(Error::io(format!("cannot read {name}"), cause)),
            }
        }
        self.total += filled as u64;
        check_whole(name, self.total, self.element).map(|()| filled)
    }
}

/// An open source, which uploads its chunks on a stream of its own.
pub(super) struct Feed<'a, E> {
    stream: Stream,
    supply: Supply<'a, E>,
    /// For a reader or a function. One is filled while the other is uploaded.
    pinned: [Option<PageLockedMemory<u8>>; 2],
    /// In bytes, as is `done`.
    chunk: usize,
    done: u64,
    /// The most bytes that the source may have, and the error if it has more.
    most: Option<(u64, Error)>,
}

impl<E: From<Error>> Feed<'_, E> {
    /// The source's size, if it is known.
    pub(super) fn bytes(&self) -> Option<u64> {
        match &self.supply {
            Supply::Slice(bytes) => Some(bytes.len() as u64),
            Supply::Memory(span) => Some(span.bytes as u64),
            Supply::File(_, len) => Some(*len),
            Supply::Reader(_) | Supply::Function(_) => None,
        }
    }

    /// Whether it takes memory from the pinned pool.
    pub(super) fn pins(&self) -> bool {
        matches!(self.supply, Supply::Reader(_) | Supply::Function(_))
    }

    pub(super) fn fail_past(&mut self, bytes: u64, error: Error) {
        self.most = Some((bytes, error));
    }

    pub(super) fn set_chunk(&mut self, bytes: usize) {
        self.chunk = bytes;
    }

    /// Starts the next chunk's upload, unless the source has ended.
    pub(super) fn next(&mut self) -> Result<Option<DeviceBuffer<u8>>, E> {
        let bytes = self.prepare()?;
        if bytes == 0 {
            return Ok(None);
        }
        if let Some((_, error)) = self.most.take_if(|(most, _)| self.done + bytes as u64 > *most) {
            return Err(error.into());
        }
        let (stream, at) = (&self.stream, self.done);
        let range = || at as usize..at as usize + bytes;
        let mut chunk = DeviceBuffer::<u8>::unset(stream, bytes)?;
        let target = chunk.part.span_mut();
        match &self.supply {
            Supply::Slice(all) => stream.upload_bytes(&all[range()], target),
            Supply::Memory(all) => stream.copy_span(all.part(range()), target),
            Supply::File(input, _) => input.load(stream, at, target),
            Supply::Reader(_) | Supply::Function(_) => {
                let filled = self.pinned[0].as_ref().expect("`prepare` has filled it");
                stream.copy_span(filled.part.span().part(0..bytes), target)
            }
        }?;
        // An event now lets work on this chunk start without waiting for later uploads.
        stream.timeline().now_exactly();
        self.done += bytes as u64;
        Ok(Some(chunk))
    }

    /// Does what must come before the next chunk's upload, and returns its size.
    fn prepare(&mut self) -> Result<usize, E> {
        let left = self.bytes().map_or(0, |all| all - self.done);
        match &mut self.supply {
            Supply::Reader(reader) => {
                Ok(reader.fill(next_pinned(&mut self.pinned, &self.stream, self.chunk)?)?)
            }
            Supply::Function(fill) => {
                fill(next_pinned(&mut self.pinned, &self.stream, self.chunk)?)
            }
            Supply::File(input, len) if left == 0 => Ok(input.check_ends_at(*len).map(|()| 0)?),
            _ => Ok(left.min(self.chunk as u64) as usize),
        }
    }
}

/// Brings the other of the two pinned chunks to the front, and waits until its upload has ended.
fn next_pinned<'a>(
    pair: &'a mut [Option<PageLockedMemory<u8>>; 2],
    stream: &Stream,
    bytes: usize,
) -> Result<&'a mut [u8]> {
    pair.swap(0, 1);
    match &mut pair[0] {
        Some(pinned) => pinned,
        none => none.insert(PageLockedMemory::try_zeros(stream, bytes)?),
    }
    .try_as_mut_slice()
}
