//! Writes many spans, one after another, into a file as one job.
//!
//! The device copies them into staging slots back to back, so small spans share a write, and PCIe
//! does not idle between large ones.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::AtomicFile;
use crate::backend::{Op, Place};
use crate::context::{Activity, Stream};
use crate::memory::{Span, tickets};
use crate::staging::engine::{self, StagedTransfer};
use crate::staging::{Cuts, Grain, Plan};

/// Each write is a system call, so chunks are large.
const GRAIN: Grain = Grain::Coarse { address: 0 };
/// How much pinned host memory, which needs no slot, is written between two reports of progress.
const HOST_STEP: usize = 64 << 20;

impl Stream {
    /// Writes `spans` from `offset` on. `report` gets the bytes written so far, on this thread,
    /// and last all of them.
    ///
    /// They may be of any kind and context, but the host must be allowed to read them.
    pub(crate) fn write_spans<'a>(
        &self,
        spans: impl Iterator<Item = Span<'a>>,
        file: &AtomicFile,
        mut offset: u64,
        report: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let spans: Vec<_> = spans.filter(|span| span.bytes > 0).collect();
        let _tickets = tickets(spans.iter().map(|span| span.read()), Activity::Transfer)?;
        let done = AtomicU64::new(0);
        let share_a_job = |a: &Span<'_>, b: &Span<'_>| {
            !a.is_on_host() && !b.is_on_host() && a.home().shares_context_with(&b.allocation.home)
        };
        for run in spans.chunk_by(share_a_job) {
            let write = |at: usize, bytes: &[u8]| {
                file.write_at(offset + at as u64, bytes)?;
                done.fetch_add(bytes.len() as u64, Relaxed);
                Ok(())
            };
            let tick = &mut || report(done.load(Relaxed));
            match run {
                [span] if span.is_on_host() => self.write_from_host(*span, &write, tick),
                _ => self.reaching(run[0])?.write_from_device(run, &write, tick),
            }?;
            offset += run.iter().map(|span| span.bytes as u64).sum::<u64>();
        }
        report(done.into_inner());
        Ok(())
    }

    fn write_from_host(
        &self,
        span: Span<'_>,
        write: Write<'_>,
        tick: &mut dyn FnMut(),
    ) -> Result<()> {
        for start in (0..span.bytes).step_by(HOST_STEP) {
            let part = span.part(start..span.bytes.min(start + HOST_STEP));
            self.consume(part, GRAIN, &|range, bytes| write(start + range.start, bytes))?;
            tick();
        }
        Ok(())
    }

    /// The spans are device memory of this stream's context, and none is empty.
    fn write_from_device(
        &self,
        spans: &[Span<'_>],
        write: Write<'_>,
        tick: &mut dyn FnMut(),
    ) -> Result<()> {
        let mut bytes = 0;
        let mut ends = Vec::with_capacity(spans.len());
        for span in spans {
            bytes += span.bytes;
            ends.push(bytes);
        }
        let plan = Plan::new(self, bytes, GRAIN);
        let gather = Gather { stream: self, spans, ends, cuts: plan.cut(GRAIN, false), write };
        engine::run(self, &gather, &plan, tick)?;
        self.shared().count_moved(false, true, bytes);
        Ok(())
    }
}

/// Takes bytes, given their place among all those of a job. Any thread may call it.
type Write<'a> = &'a (dyn Fn(usize, &[u8]) -> Result<()> + Sync);

struct Gather<'a> {
    stream: &'a Stream,
    spans: &'a [Span<'a>],
    /// Where each span ends, once they are laid end to end.
    ends: Vec<usize>,
    cuts: Cuts,
    write: Write<'a>,
}

// SAFETY: a batch's chunks tile it, and no batch is larger than the largest.
unsafe impl StagedTransfer for Gather<'_> {
    fn is_upload(&self) -> bool {
        false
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
        (self.write)(self.cuts.chunk(chunk).start, bytes)
    }

    fn on_device(&self, batch: usize, slot: Place) -> Result<()> {
        let batch = self.cuts.batch(batch);
        let first = self.ends.partition_point(|&end| end <= batch.start);
        let last = self.ends.partition_point(|&end| end < batch.end);
        let part = |(span, &end): (&Span<'_>, &usize)| {
            let start = end - span.bytes;
            batch.start.max(start) - start..batch.end.min(end) - start
        };
        let operands: Vec<_> = (self.spans[first..=last].iter().zip(&self.ends[first..]))
            .map(|pair| pair.0.part(part(pair)).read())
            .collect();
        self.stream.run(&operands, None, &mut |queue| {
            let mut target = slot;
            for source in operands.iter().map(|operand| operand.span) {
                let op = Op::Copy { source: source.place(), target, bytes: source.bytes };
                // SAFETY: the parts add up to the batch, which fits the slot. `run` lists the use of
                // each part, and the engine that of the slot.
                unsafe { queue.enqueue(&op) }?;
                target = target.at(source.bytes);
            }
            Ok(())
        })
    }
}
