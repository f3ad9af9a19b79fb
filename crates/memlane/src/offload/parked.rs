//! A copy of one memory object, on the host.

#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::Result;

use super::chunk::{self, Chunk};
use super::park::park;
use super::restore::{Restorer, scratch_bytes, temporary};
use crate::context::{Activity, Stream};
use crate::memory::{Source, Span, SpanMut, Target};
use crate::sync::Mutex;
use crate::tracking::Caller;
use crate::transfer::check_lengths;

/// A copy of device memory in pinned host memory, packed if that pays.
///
/// Every bit comes back exactly. What packs is judged by the bytes and not by `T`: bf16 and f32 weights
/// do, and so do runs of zeros. Anything else is stored as it is, and so is everything on OpenCL.
///
/// The copy counts in [`Stats::pinned_bytes`](crate::Stats::pinned_bytes) and against
/// [the pinned limit](crate::Context::set_pinned_limit). Dropping a large one waits for its restores,
/// and leaves the unpinning to the background.
///
/// ```
/// use memlane::offload::Parked;
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let values: Vec<f32> = (0..10_000).map(|n| (n as f32).sin()).collect();
/// let parked = Parked::new(&ctx, &DeviceBuffer::from_slice(&ctx, &values)?)?;
/// assert_eq!(ctx.stats().live_bytes, 0);
/// assert!(parked.stored_bytes() <= 40_000);
///
/// let mut weights = DeviceBuffer::zeros(&ctx, parked.len());
/// parked.restore(&ctx, &mut weights)?;
/// assert_eq!(weights.to_vec()?, values);
/// # Ok::<(), memlane::Error>(())
/// ```
pub struct Parked<T> {
    pub(super) stored: Stored,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Parked<T> {
    /// Copies `source`, which stays as it is.
    ///
    /// This waits for the work that writes the source, since the copy's size depends on its bytes. It
    /// does not wait for the copy itself, and needs no device memory unless the source is an array.
    ///
    /// # Errors
    /// `OutOfMemory` if the copy would pass the pinned limit, or what the host or the process's cgroup
    /// has to spare.
    #[track_caller]
    pub fn new(on: &impl AsRef<Stream>, source: &impl Source<T>) -> Result<Self> {
        let _caller = Caller::enter();
        let stored = Stored::new(on.as_ref(), source.span())?;
        Ok(Self { stored, len: source.len(), element: PhantomData })
    }

    /// Writes the elements to `target`, in order with other work on it, and returns without waiting.
    ///
    /// The target may be of any kind, and of any context. Between backends the bytes pass through
    /// the host, as they do for [`Stream::copy`]. Up to 30 MiB of device memory is borrowed from the
    /// pool if there is room for it.
    ///
    /// # Errors
    /// `LengthMismatch`, before anything moves. After any other error the target may be part written.
    pub fn restore(&self, on: &impl AsRef<Stream>, target: &mut impl Target<T>) -> Result<()> {
        check_lengths(self.len, target.len())?;
        self.stored.restore(on.as_ref(), target.span_mut())
    }
}

impl<T> Parked<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The pinned memory that the data takes. It is never more than the elements' own size.
    pub fn stored_bytes(&self) -> usize {
        self.stored.chunks.iter().map(|chunk| chunk.memory.len).sum()
    }
}

impl<T> fmt::Debug for Parked<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stored_bytes = self.stored_bytes();
        f.debug_struct("Parked")
            .field("len", &self.len)
            .field("stored_bytes", &stored_bytes)
            .finish()
    }
}

/// A [`Parked`] without its type, so that the code is compiled once.
pub(super) struct Stored {
    pub(super) chunks: Vec<Chunk>,
    /// The plain size.
    pub(super) bytes: usize,
    /// The stream that copied ahead for the last restore, kept for the next one, of this or another copy.
    ahead: Mutex<Option<Arc<Stream>>>,
}

impl Stored {
    fn new(stream: &Stream, source: Span<'_>) -> Result<Self> {
        let stream = stream.reaching(source)?;
        let _ticket = source.ticket(Activity::Call)?;
        if source.is_array() && source.bytes > 0 {
            let mut linear = temporary(stream, source.bytes)?;
            stream.copy_span(source, linear.span_mut())?;
            return Self::new(stream, linear.span());
        }
        let sources: Vec<_> = chunk::ranges(source.bytes).map(|range| source.part(range)).collect();
        let chunks = park(stream, &sources, Vec::new())?;
        Ok(Self { chunks, bytes: source.bytes, ahead: Mutex::default() })
    }

    pub(super) fn restore(&self, stream: &Stream, target: SpanMut<'_>) -> Result<()> {
        let stream = stream.reaching_mut(&target)?;
        let _ticket = target.as_span().ticket(Activity::Call)?;
        if target.as_span().is_array() && self.bytes > 0 {
            let mut linear = temporary(stream, self.bytes)?;
            self.restore(stream, linear.span_mut())?;
            return stream.copy_span(linear.span(), target);
        }
        let mut restorer = Restorer::new(stream, scratch_bytes(&mut self.chunks.iter()))?;
        // Another library may rely on nothing but the stream's order for memory of its own.
        if target.as_span().allocation.is_pooled() && !target.as_span().is_on_host() {
            let ahead = restorer.copy_ahead()?;
            let last = std::mem::replace(&mut *self.ahead.lock(), ahead);
            drop(last);
        }
        restorer.restore(&self.chunks, target)
    }
}
