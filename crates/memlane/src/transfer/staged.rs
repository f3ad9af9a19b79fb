//! Staged transfers of one span: the host produces, or consumes, its bytes piece by piece.

use std::ops::Range;
use std::sync::OnceLock;

use memlane_core::{Error, Result};

use super::engine::{self, Job};
use super::plan::{Cuts, Grain, Plan};
use crate::backend::{Op, Place, Queue};
use crate::memory::{Operand, Span};
use crate::stream::Stream;

/// The bytes that one thread takes at a time where no slot is needed.
const HOST_PIECE: usize = 512 << 10;

/// Fills a piece, given its place in the whole. Any thread may call it, once for each piece.
pub(super) type Produce<'a> = &'a (dyn Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync);
/// Takes a piece, in the same way.
pub(super) type Consume<'a> = &'a (dyn Fn(Range<usize>, &[u8]) -> Result<()> + Sync);
/// Enqueues the copy of a range between the device and the slot that starts at the given place.
pub(super) type Move<'a> = &'a (dyn Fn(&Queue, Place, Range<usize>) -> Result<()> + Sync);

#[derive(Clone, Copy)]
pub(super) enum Host<'a> {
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
unsafe impl Job for Staged<'_> {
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
        let (start, chunk) = (self.cuts.batch(batch).start, self.cuts.chunk(chunk));
        chunk.start - start..chunk.end - start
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
    /// The stream for a transfer of `span`: this one, or for another context's memory its own.
    #[inline]
    pub(super) fn reaching<'a>(&'a self, span: Span<'a>) -> Result<&'a Self> {
        self.shared().driver.check()?;
        if self.shares_context_with(&span.allocation.home) {
            return Ok(self);
        }
        span.home().shared().driver.check().map(|()| span.home())
    }

    /// Moves `bytes`, which is not 0, between the host and `span` by way of `copy`.
    pub(super) fn stage(
        &self,
        span: Span<'_>,
        bytes: usize,
        grain: Grain,
        host: Host<'_>,
        copy: Move<'_>,
    ) -> Result<()> {
        let device = Operand { span, write: matches!(host, Host::Produces(_)) };
        let plan = Plan::new(self, bytes, grain);
        engine::run(
            self,
            &Staged { stream: self, device, cuts: plan.cut(grain, device.write), host, copy },
            &plan,
            &mut || {},
        )
    }

    /// Lets the host produce, or consume, all of `span`.
    ///
    /// # Safety
    /// If the host produces, the span is borrowed mutably.
    pub(super) unsafe fn exchange(
        &self,
        span: Span<'_>,
        grain: Grain,
        host: Host<'_>,
    ) -> Result<()> {
        let write = matches!(host, Host::Produces(_));
        let stream = self.reaching(span)?;
        span.check_host_access(write)?;
        if span.bytes == 0 {
            return Ok(());
        }
        if span.is_on_host() {
            // SAFETY: the caller's promise.
            unsafe { stream.exchange_in_place(span, host) }?;
        } else {
            let copy = |queue: &Queue, slot: Place, range: Range<usize>| {
                let (device, bytes) = (span.place().at(range.start), range.len());
                let (source, target) = if write { (slot, device) } else { (device, slot) };
                // SAFETY: the piece lies in the span and fits the slot, and `stage` lists both uses.
                unsafe { queue.enqueue(&Op::Copy { source, target, bytes }) }
            };
            stream.stage(span, span.bytes, grain, host, &copy)?;
        }
        stream.shared().count_moved(
            write || span.is_on_host(),
            !write || span.is_on_host(),
            span.bytes,
        );
        Ok(())
    }

    /// # Safety
    /// As for [`Self::exchange`], and the span is pinned memory.
    unsafe fn exchange_in_place(&self, span: Span<'_>, host: Host<'_>) -> Result<()> {
        let start = span.host_ptr(matches!(host, Host::Produces(_)))?.expose_provenance();
        let error = OnceLock::<Error>::new();
        self.shared().workers.for_each(span.bytes.div_ceil(HOST_PIECE), &|index| {
            if error.get().is_some() {
                return;
            }
            let range = index * HOST_PIECE..span.bytes.min((index + 1) * HOST_PIECE);
            let first = std::ptr::with_exposed_provenance_mut::<u8>(start + range.start);
            let bytes = std::ptr::slice_from_raw_parts_mut(first, range.len());
            // SAFETY: each index has its own part of the span, and conflicting work was waited for.
            let outcome = unsafe {
                match host {
                    Host::Produces(produce) => produce(range, &mut *bytes),
                    Host::Consumes(consume) => consume(range, &*bytes),
                }
            };
            if let Err(cause) = outcome {
                let _ = error.set(cause);
            }
        });
        error.into_inner().map_or(Ok(()), Err)
    }
}
