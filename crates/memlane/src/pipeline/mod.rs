//! Streaming data through a device, chunk by chunk.
//!
//! Uploads, the user's work and downloads each have a stream and a thread. A chunk's place in the
//! window is freed only when the sink has taken it, which bounds the memory.

#![forbid(unsafe_code)]

mod end;
mod sink;
mod source;
mod stages;
mod window;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use crate::context::Stream;
use crate::memory::{Allocation, DeviceBuffer};
use crate::sync::threads;
pub use sink::ChunkSink;
pub use source::ChunkSource;
use window::Window;

/// One chunk in each of the three stages, and one to cover the threads' delays.
const DEFAULT_DEPTH: usize = 4;

/// Streams data of any size through a device, and overlaps upload, compute and download.
///
/// It cuts a [`ChunkSource`] into chunks, hands each to your closure as a buffer, and passes the
/// buffers that the closure returns to a [`ChunkSink`], in order.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let halve = Kernel::from_fn(&ctx, |x: &[u16], y: &mut [f32]| {
///     y.iter_mut().zip(x).for_each(|(y, &x)| *y = f32::from(x) / 2.0);
/// })?;
/// let (input, mut output) = ([1_u16, 2, 3, 4, 5], [0.0_f32; 5]);
///
/// let (source, sink) = (ChunkSource::slice(&input), ChunkSink::slice(&mut output));
/// Pipeline::new(&ctx).chunk_len(2).run(source, sink, |stream, x| -> memlane::Result<_> {
///     let mut y = DeviceBuffer::try_zeros(stream, x.len())?;
///     // SAFETY: the kernel stays inside its buffers, and writes only `y`.
///     unsafe { stream.launch(&halve, Grid::linear(x.len()), (&x, &mut y)) }?;
///     Ok(y)
/// })?;
/// assert_eq!(output, [0.5, 1.0, 1.5, 2.0, 2.5]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pipeline {
    stream: Stream,
    chunk_len: Option<usize>,
    depth: usize,
}

impl Pipeline {
    /// A pipeline whose closure works on a context's stream, or on the stream given.
    pub fn new(on: &impl AsRef<Stream>) -> Self {
        Self { stream: on.as_ref().clone(), chunk_len: None, depth: DEFAULT_DEPTH }
    }

    /// Sets the elements in a chunk. Only the last is shorter, or any that a
    /// [function](ChunkSource::from_fn) makes so.
    ///
    /// By default it is a power of two that makes up to 32 MiB, chosen from the source's size and
    /// the context's limits. Set it if a chunk must hold whole records, or if the closure needs
    /// many times its chunk's memory.
    #[must_use]
    pub fn chunk_len(self, elements: usize) -> Self {
        Self { chunk_len: Some(elements), ..self }
    }

    /// Sets the most chunks under way at once, which is 4 by default. Fewer are, if the context's
    /// limits leave no room.
    #[must_use]
    pub fn depth(self, chunks: usize) -> Self {
        Self { depth: chunks, ..self }
    }

    /// Passes the whole source through `work`, and returns how many elements the sink took.
    ///
    /// `work` is called on this thread, once for each chunk and in order. It starts work on the
    /// stream that it is given, and need not wait for it. It returns the chunk itself, or any other
    /// buffer, of any type and length.
    ///
    /// The source, `work` and the sink share one error type. Where the compiler cannot infer it,
    /// give the closure a return type, as in `|stream, chunk| -> memlane::Result<_> { .. }`.
    ///
    /// # Errors
    /// The error of the earliest chunk that has one, from the source, `work`, the device or the
    /// sink. All chunks before it have then reached the sink, unless the device was lost.
    /// `InvalidArgument` for a chunk length, depth or element size of 0. `OutOfMemory` at once if
    /// no chunk length is set, and the limits leave so little that a long source would crawl.
    ///
    /// # Panics
    /// A panic in the source, `work` or the sink stops the pipeline, and then goes on here.
    #[track_caller]
    pub fn run<T: Pod, U: Pod, E: From<Error> + Send>(
        &self,
        source: ChunkSource<'_, T, E>,
        sink: ChunkSink<'_, U, E>,
        mut work: impl FnMut(&Stream, DeviceBuffer<T>) -> Result<DeviceBuffer<U>, E>,
    ) -> Result<u64, E> {
        self.check(size_of::<T>().min(size_of::<U>()))?;
        let (ctx, element) = (self.stream.context(), size_of::<T>());
        let (mut feed, drain) = (source.open(&ctx)?, sink.open(&ctx)?);
        let mut window = Window::new(&ctx, self.depth, feed.pins() || drain.pins());
        let len = self.chunk_len.map_or_else(|| window.default_len(&mut feed, element), Ok)?;
        let len = feed.bytes().map_or(len, |all| (all / element as u64).min(len as u64) as usize);
        let chunk = Allocation::size_for::<T>(&self.stream, len)?;
        feed.set_chunk(chunk);
        window.set_chunk(chunk);
        let mut work = |chunk: DeviceBuffer<u8>| Ok(work(&self.stream, chunk.cast()?)?.cast()?);
        Ok(stages::run(&self.stream, feed, &mut work, drain, window)? / size_of::<U>() as u64)
    }

    fn check(&self, element: usize) -> Result<()> {
        self.stream.shared().gate.check()?;
        let message = if self.chunk_len == Some(0) || self.depth == 0 {
            "a pipeline's chunk length and depth must not be 0"
        } else if element == 0 {
            "a pipeline's elements must have a size"
        } else if !threads::may_wait() {
            "a CPU kernel or a waker may not run a pipeline, since it cannot wait"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }
}
