//! Staged transfers of one span: the host produces, or consumes, its bytes chunk by chunk.

use std::ops::Range;
use std::sync::OnceLock;

use memlane_core::{Error, Result};

use super::engine::{self, StagedTransfer};
use super::plan::{Cuts, Grain, Plan};
use crate::backend::{Op, Place, Queue};
use crate::context::{Activity, Stream};
use crate::memory::{Operand, Span, SpanMut};

/// The bytes that one thread takes at a time where no slot is needed.
const HOST_CHUNK: usize = 512 << 10;

/// Fills a chunk, given its place in the whole. Any thread may call it, once for each chunk.
pub(crate) type Produce<'a> = &'a (dyn Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync);
/// Takes a chunk, in the same way.
pub(crate) type Consume<'a> = &'a (dyn Fn(Range<usize>, &[u8]) -> Result<()> + Sync);
/// Enqueues the copy of a range between the device and the slot that starts at the given place.
pub(crate) type Move<'a> = &'a (dyn Fn(&Queue, Place, Range<usize>) -> Result<()> + Sync);

#[derive(Clone, Copy)]
pub(crate) enum Host<'a> {
    Produces(Produce<'a>),
    Consumes(Consume<'a>),
}

struct Staged<'a> {
    stream: &'a Stream,
    device: Operand<'a>,
    cuts: Cuts,
    host: Host<'a>,
    copy: Move<'a>,
}

// SAFETY: a batch's chunks tile it, and no batch is larger than the largest.
unsafe impl StagedTransfer for Staged<'_> {
    fn is_upload(&self) -> bool {
        self.device.write
    }

    fn starts(&self) -> &[usize] {
        &self.cuts.starts
    }

    fn slot_bytes(&self) -> usize {
        self.cuts.largest_batch()
    }

    fn in_slot(&self, batch: usize, chunk: usize) -> Range<usize> {
        self.cuts.chunk_in_batch(batch, chunk)
    }

    fn on_host(&self, chunk: usize, bytes: &mut [u8]) -> Result<()> {
        match self.host {
            Host::Produces(produce) => produce(self.cuts.chunk(chunk), bytes),
            Host::Consumes(consume) => consume(self.cuts.chunk(chunk), bytes),
        }
    }

    fn on_device(&self, batch: usize, slot: Place) -> Result<()> {
        self.stream.run(&[self.device], None, &mut |queue| {
            (self.copy)(queue, slot, self.cuts.batch(batch))
        })
    }
}

impl Stream {
    /// Moves `bytes`, which is not 0, between the host and `span` by way of `copy`, whose ops are
    /// ordered as a use of all of `span`.
    pub(crate) fn stage(
        &self,
        span: Span<'_>,
        bytes: usize,
        grain: Grain,
        host: Host<'_>,
        copy: Move<'_>,
    ) -> Result<()> {
        let _ticket = span.ticket(Activity::Transfer)?;
        let device = Operand { span, write: matches!(host, Host::Produces(_)) };
        let plan = Plan::new(self, bytes, grain);
        engine::run(
            self,
            &Staged { stream: self, device, cuts: plan.cut(grain, device.write), host, copy },
            &plan,
            &mut || {},
        )
    }

    /// Lets the host produce all of `target`.
    pub(crate) fn produce(
        &self,
        target: SpanMut<'_>,
        grain: Grain,
        produce: Produce<'_>,
    ) -> Result<()> {
        let stream = self.reaching_mut(&target)?;
        target.as_span().check_host_access(true)?;
        let (bytes, on_host) = (target.len(), target.as_span().is_on_host());
        if bytes == 0 {
            return Ok(());
        }
        if on_host {
            let error = OnceLock::new();
            let chunks = target.into_host_bytes()?.chunks_mut(HOST_CHUNK);
            stream.shared().thread_pool.for_each_chunk(chunks, &|index, chunk| {
                let at = index * HOST_CHUNK;
                until_error(&error, || produce(at..at + chunk.len(), chunk));
            });
            error.into_inner().map_or(Ok(()), Err)?;
        } else {
            stream.stage_produced(target, grain, produce)?;
        }
        stream.shared().count_moved(true, on_host, bytes);
        Ok(())
    }

    /// The same for device memory of this context that is not empty, with nothing added to the statistics.
    pub(crate) fn stage_produced(
        &self,
        target: SpanMut<'_>,
        grain: Grain,
        produce: Produce<'_>,
    ) -> Result<()> {
        let span = target.into_span();
        let copy = |queue: &Queue, slot: Place, range: Range<usize>| {
            let op =
                Op::Copy { source: slot, target: span.place().at(range.start), bytes: range.len() };
            // SAFETY: the batch fits the slot and lies in the target, which is ours alone.
            // `stage` lists both uses.
            unsafe { queue.enqueue(&op) }
        };
        self.stage(span, span.bytes, grain, Host::Produces(produce), &copy)
    }

    /// Lets the host consume all of `source`.
    pub(crate) fn consume(
        &self,
        source: Span<'_>,
        grain: Grain,
        consume: Consume<'_>,
    ) -> Result<()> {
        let stream = self.reaching(source)?;
        source.check_host_access(false)?;
        if source.bytes == 0 {
            return Ok(());
        }
        if source.is_on_host() {
            let (all, error) = (source.host_bytes()?, OnceLock::new());
            stream.shared().thread_pool.for_each(all.len().div_ceil(HOST_CHUNK), &|index| {
                let range = index * HOST_CHUNK..all.len().min((index + 1) * HOST_CHUNK);
                until_error(&error, || consume(range.clone(), &all[range]));
            });
            error.into_inner().map_or(Ok(()), Err)?;
        } else {
            let copy = |queue: &Queue, slot: Place, range: Range<usize>| {
                let op = Op::Copy {
                    source: source.place().at(range.start),
                    target: slot,
                    bytes: range.len(),
                };
                // SAFETY: the batch fits the slot and lies in the source. `stage` lists both uses.
                unsafe { queue.enqueue(&op) }
            };
            stream.stage(source, source.bytes, grain, Host::Consumes(consume), &copy)?;
        }
        stream.shared().count_moved(source.is_on_host(), true, source.bytes);
        Ok(())
    }
}

/// Does one thread's `work` unless some thread has failed, and keeps the first error.
fn until_error(first: &OnceLock<Error>, work: impl FnOnce() -> Result<()>) {
    if first.get().is_none()
        && let Err(error) = work()
    {
        let _ = first.set(error);
    }
}
