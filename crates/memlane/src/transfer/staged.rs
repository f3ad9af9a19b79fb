//! Staged transfers of one span: the host produces, or consumes, its bytes piece by piece.

use std::ops::Range;
use std::sync::OnceLock;

use memlane_core::{Error, Result};

use super::engine::{self, Job};
use super::plan::{Pieces, Plan};
use crate::backend::{Op, Place, Queue};
use crate::memory::{Operand, Span};
use crate::pool::Slot;
use crate::stream::Stream;

/// The bytes that one thread takes at a time where no slot is needed.
const HOST_PIECE: usize = 1 << 20;

/// Fills a piece, given its place in the whole. Any thread may call it, once for each piece.
pub(super) type Produce<'a> = &'a (dyn Fn(Range<usize>, &mut [u8]) -> Result<()> + Sync);
/// Takes a piece, in the same way.
pub(super) type Consume<'a> = &'a (dyn Fn(Range<usize>, &[u8]) -> Result<()> + Sync);
/// Enqueues the copy of a piece between the device and the slot that starts at the given place.
pub(super) type Move<'a> = &'a (dyn Fn(&Queue, Place, Range<usize>) -> Result<()> + Sync);

#[derive(Clone, Copy)]
pub(super) enum Host<'a> {
    Produces(Produce<'a>),
    Consumes(Consume<'a>),
}

struct Staged<'a> {
    stream: &'a Stream,
    device: Operand<'a>,
    pieces: Pieces,
    host: Host<'a>,
    copy: Move<'a>,
}

impl Job for Staged<'_> {
    fn count(&self) -> usize {
        self.pieces.count()
    }

    fn slot_bytes(&self) -> usize {
        self.pieces.largest()
    }

    fn begin(&self, index: usize, slot: &mut Slot<'_>, soon: bool) -> Result<()> {
        let range = self.pieces.range(index);
        if let Host::Produces(produce) = self.host {
            produce(range.clone(), &mut slot.bytes()?[..range.len()])?;
        }
        slot.submit(&self.stream.timeline(), soon, &mut |place| {
            self.stream
                .run(&[self.device], None, &mut |queue| (self.copy)(queue, place, range.clone()))
        })
    }

    fn has_end(&self) -> bool {
        matches!(self.host, Host::Consumes(_))
    }

    fn end(&self, index: usize, slot: &[u8]) -> Result<()> {
        let range = self.pieces.range(index);
        match self.host {
            Host::Consumes(consume) => consume(range.clone(), &slot[..range.len()]),
            Host::Produces(_) => Ok(()),
        }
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

    /// Runs `work` on a stream that workers can reach: this one, or for a per-thread stream the
    /// context's, joined to this one before and after.
    #[inline]
    pub(super) fn for_workers(&self, work: &mut dyn FnMut(&Self) -> Result<()>) -> Result<()> {
        if !self.is_per_thread() {
            return work(self);
        }
        let side = self.context().create_stream()?;
        side.wait_for(&self.record()?)?;
        let outcome = work(&side);
        outcome.and(side.record().and_then(|done| self.wait_for(&done)))
    }

    /// Moves `bytes`, which is not 0, between the host and `span` by way of `copy`. `address` is
    /// where the host's side starts, if that is memory.
    pub(super) fn stage(
        &self,
        span: Span<'_>,
        bytes: usize,
        address: usize,
        host: Host<'_>,
        copy: Move<'_>,
        tick: &mut dyn FnMut(),
    ) -> Result<()> {
        let device = Operand { span, write: matches!(host, Host::Produces(_)) };
        let mut transfer = |stream: &Self| {
            let plan = Plan::new(stream, bytes);
            let pieces = Pieces::new(bytes, plan.piece, address);
            engine::run(stream, &Staged { stream, device, pieces, host, copy }, plan.lanes, tick)
        };
        if bytes <= super::plan::LEAST_PIECE {
            transfer(self)
        } else {
            self.for_workers(&mut transfer)
        }
    }

    /// Lets the host produce, or consume, all of `span`.
    ///
    /// # Safety
    /// If the host produces, the span is borrowed mutably.
    pub(super) unsafe fn exchange(
        &self,
        span: Span<'_>,
        address: usize,
        host: Host<'_>,
        tick: &mut dyn FnMut(),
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
            stream.stage(span, span.bytes, address, host, &copy, tick)?;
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
        let pieces = Pieces::new(span.bytes, HOST_PIECE, 0);
        let error = OnceLock::<Error>::new();
        self.shared().workers.for_each(pieces.count(), &|index| {
            if error.get().is_some() {
                return;
            }
            let range = pieces.range(index);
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
