//! Where a pipeline's chunks come from. Each kind takes its shortest way to the device.

use std::fmt;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::memory::{Continuous, DeviceBuffer, PageLockedMemory, Source, Span};
use crate::stream::Stream;
use crate::transfer::file::{Input, MOST_UNTRUSTED};
use crate::transfer::plan::Grain;
use crate::transfer::staged::Host;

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
    origin: Origin<'a, E>,
    element: PhantomData<fn() -> T>,
}

enum Origin<'a, E> {
    Slice(&'a [u8]),
    Memory(Span<'a>),
    File(PathBuf),
    Reader(Box<dyn Read + Send + 'a>),
    Function(Fill<'a, E>),
}

impl<'a, T: Pod, E: From<Error>> ChunkSource<'a, T, E> {
    fn new(origin: Origin<'a, E>) -> Self {
        Self { origin, element: PhantomData }
    }

    /// A plain slice, which several threads stage. For pinned memory use [`Self::memory`].
    pub fn slice(data: &'a [T]) -> Self {
        Self::new(Origin::Slice(bytemuck::cast_slice(data)))
    }

    /// Any memory object or view. The device copies pinned memory directly.
    pub fn memory(memory: &'a impl Source<T>) -> Self {
        Self::new(Origin::Memory(memory.span()))
    }

    /// A file of elements in the host's byte order, which several threads read. It may be a pipe.
    /// One that ends inside an element is `InvalidData`, and one that changes its size is `Io`.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self::new(Origin::File(path.as_ref().to_owned()))
    }

    /// The bytes of a reader, read straight into pinned memory. It needs no buffer of its own. If
    /// it ends inside an element, that is `InvalidData`.
    pub fn reader(reader: impl Read + Send + 'a) -> Self {
        Self::new(Origin::Reader(Box::new(reader)))
    }

    /// Calls `fill` with a chunk of pinned memory, which holds zeros or an earlier chunk. It returns
    /// how many elements it has set, and 0 when there are no more.
    pub fn from_fn(mut fill: impl FnMut(&mut [T]) -> Result<usize, E> + Send + 'a) -> Self {
        Self::new(Origin::Function(Box::new(move |bytes| {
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

    pub(super) fn open(&mut self, ctx: &Context) -> Result<Feed<'_, E>> {
        let element = size_of::<T>();
        let supply = match &mut self.origin {
            Origin::Slice(bytes) => Supply::Slice(bytes),
            Origin::Memory(span) => Supply::Memory(*span),
            Origin::File(path) => {
                let (name, input) = (format!("{path:?}"), Input::open(path, false)?);
                match input.len.filter(|&len| len > MOST_UNTRUSTED) {
                    Some(len) => {
                        check_whole(&name, len, element).map(|()| Supply::File(input, len))?
                    }
                    None => Supply::pinned(read_from(input.file, name, element)),
                }
            }
            Origin::Reader(reader) => {
                Supply::pinned(read_from(reader, "the pipeline's source".to_owned(), element))
            }
            Origin::Function(fill) => Supply::pinned(Box::new(fill)),
        };
        Ok(Feed { stream: ctx.create_stream()?, supply, chunk: 0, done: 0 })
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

/// Fills whole chunks, however little each read gives. A reader that has ended is left alone.
fn read_from<'a, E: From<Error>>(
    mut reader: impl Read + Send + 'a,
    name: String,
    element: usize,
) -> Fill<'a, E> {
    let (mut total, mut ended) = (0, false);
    Box::new(move |chunk| {
        let mut filled = 0;
        while !ended && filled < chunk.len() {
            match reader.read(&mut chunk[filled..]) {
                Ok(0) => ended = true,
                Ok(count) if count <= chunk.len() - filled => filled += count,
                Ok(count) => {
                    let room = chunk.len() - filled;
                    let message = format!("{name} claims to have read {count} bytes into {room}");
                    return Err(Error::new(ErrorKind::InvalidArgument, message).into());
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(Error::io(format!("cannot read {name}"), cause).into()),
            }
        }
        total += filled as u64;
        check_whole(&name, total, element)?;
        Ok(filled)
    })
}

/// An open source, which uploads its chunks on a stream of its own.
pub(super) struct Feed<'a, E> {
    stream: Stream,
    supply: Supply<'a, E>,
    /// In bytes, as is `done`.
    chunk: usize,
    done: u64,
}

enum Supply<'a, E> {
    Slice(&'a [u8]),
    Memory(Span<'a>),
    File(Input<'a>, u64),
    /// One pinned chunk is filled while the other is uploaded.
    Pinned(Fill<'a, E>, [Option<PageLockedMemory<u8>>; 2]),
}

impl<'a, E> Supply<'a, E> {
    fn pinned(fill: Fill<'a, E>) -> Self {
        Self::Pinned(fill, [None, None])
    }
}

impl<E: From<Error>> Feed<'_, E> {
    /// The source's size, if it is known.
    pub(super) fn bytes(&self) -> Option<u64> {
        match &self.supply {
            Supply::Slice(bytes) => Some(bytes.len() as u64),
            Supply::Memory(span) => Some(span.bytes as u64),
            Supply::File(_, len) => Some(*len),
            Supply::Pinned(..) => None,
        }
    }

    /// Whether it takes memory from the pinned pool.
    pub(super) fn pins(&self) -> bool {
        matches!(self.supply, Supply::Pinned(..))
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
        let (stream, at) = (&self.stream, self.done);
        let range = || at as usize..at as usize + bytes;
        // SAFETY: the buffer is new, and is returned only once all of it is being written.
        let chunk = unsafe {
            let chunk = DeviceBuffer::<u8>::uninit(stream, bytes)?;
            let target = chunk.part.span();
            match &self.supply {
                Supply::Slice(all) => stream.upload_bytes(&all[range()], target),
                Supply::Memory(all) => stream.copy_span(all.part(range()), target),
                Supply::File(input, _) => {
                    let read = |part: Range<usize>, piece: &mut [u8]| {
                        input.read(at + part.start as u64, piece, part.len())
                    };
                    stream.exchange(target, Grain::Fine, Host::Produces(&read))
                }
                Supply::Pinned(_, [filled, _]) => {
                    let filled = filled.as_ref().expect("`prepare` has filled it");
                    stream.copy_span(filled.part.span().part(0..bytes), target)
                }
            }?;
            chunk
        };
        // An event now lets work on this chunk start without waiting for later uploads.
        stream.timeline().now_exactly();
        self.done += bytes as u64;
        Ok(Some(chunk))
    }

    /// Does what must come before the next chunk's upload, and returns its size.
    fn prepare(&mut self) -> Result<usize, E> {
        let left = self.bytes().map_or(0, |all| all - self.done);
        match &mut self.supply {
            Supply::Pinned(fill, pair) => {
                pair.swap(0, 1);
                let pinned = match &mut pair[0] {
                    Some(pinned) => pinned,
                    none => none.insert(PageLockedMemory::try_zeros(&self.stream, self.chunk)?),
                };
                fill(pinned.try_as_mut_slice()?)
            }
            Supply::File(input, len) if left == 0 => Ok(input.check_ends_at(*len).map(|()| 0)?),
            _ => Ok(left.min(self.chunk as u64) as usize),
        }
    }
}
