//! The engine behind every load: it moves extents of open files into targets of any kind.
//!
//! Threads read into staging slots, and the device copies from there. Only the bytes that a target
//! gets enter a slot, so a slice costs PCIe no more than its own size. No byte of the caller's
//! outside a target is written.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::layout::{Item, Layout, Padding, Segment, Supply};
use super::scratch::Scratch;
use super::{Extent, Input};
use crate::backend::{Op, Place, Queue};
use crate::context::{Activity, Stream};
use crate::memory::{Operand, Span, SpanMut};
use crate::staging::engine::{self, StagedTransfer};
use crate::staging::{Grain, Plan, memcpy};

/// The bytes of a target in pinned memory that are filled between two reports of progress.
const HOST_STEP: usize = 32 << 20;

/// An extent, and a target of the size that it loads.
pub(super) struct Request<'a> {
    pub(super) input: &'a Input,
    pub(super) extent: &'a Extent,
    pub(super) target: SpanMut<'a>,
}

/// Fails unless a load on `stream` may write `target`.
pub(super) fn check_target(stream: &Stream, target: Span<'_>) -> Result<()> {
    stream.reaching(target)?;
    target.check_host_access(true)
}

/// Fills the targets, which [`check_target`] has accepted. Reads and copies merge best if they come
/// in the order of their files. `report` is told the bytes loaded so far, on this thread.
pub(super) fn run(
    stream: &Stream,
    requests: Vec<Request<'_>>,
    padding: Padding,
    report: &mut dyn FnMut(u64),
) -> Result<()> {
    let (scratch, done) = (Scratch::default(), AtomicU64::new(0));
    let mut tick = || report(done.load(Relaxed));
    // One group for each context. There is nearly always just one.
    let mut groups: Vec<(Stream, Vec<Request<'_>>)> = Vec::new();
    for mut request in requests.into_iter().filter(|request| request.target.len() > 0) {
        assert_eq!(request.extent.loaded_bytes(), request.target.len());
        if request.target.as_span().is_on_host() {
            for start in (0..request.target.len()).step_by(HOST_STEP) {
                let part = start..request.target.len().min(start + HOST_STEP);
                let target = request.target.reborrow().part(part.clone());
                stream.produce(target, Grain::Fine, &|chunk: Range<usize>, bytes: &mut [u8]| {
                    scratch.read(request.input, request.extent, start + chunk.start, bytes)
                })?;
                done.fetch_add(part.len() as u64, Relaxed);
                tick();
            }
            continue;
        }
        let reaching = stream.reaching_mut(&request.target)?;
        match groups.iter_mut().find(|(other, _)| other.shares_context_with(reaching)) {
            Some((_, group)) => group.push(request),
            None => groups.push((reaching.clone(), vec![request])),
        }
    }
    groups.iter().try_for_each(|(stream, requests)| {
        let bytes: usize = requests.iter().map(|request| request.target.len()).sum();
        let grain = match requests.iter().any(|request| request.input.is_direct()) {
            true => Grain::Coarse { address: 0 },
            false => Grain::Fine,
        };
        let plan = Plan::new(stream, Layout::most_bytes(bytes, requests.len()), grain);
        let items = requests.iter().map(Request::item);
        let layout = Layout::new(items, padding, plan.chunk, &|done| plan.batch_after(done, true));
        let first_demoted = layout.reads.len().saturating_sub(memcpy::last_chunks_to_demote(&plan));
        let load = Load { stream, requests, layout, first_demoted, scratch: &scratch, done: &done };
        engine::run(stream, &load, &plan, &mut tick)?;
        stream.shared().count_moved(true, false, bytes);
        Ok(())
    })
}

impl Input {
    /// Fills `target` with the bytes from `offset` on, which are known to be there.
    pub(crate) fn load(&self, stream: &Stream, offset: u64, target: SpanMut<'_>) -> Result<()> {
        self.load_reporting(stream, offset, target, &mut |_| {})
    }

    pub(super) fn load_reporting(
        &self,
        stream: &Stream,
        offset: u64,
        target: SpanMut<'_>,
        report: &mut dyn FnMut(u64),
    ) -> Result<()> {
        check_target(stream, target.as_span())?;
        let _ticket = target.as_span().ticket(Activity::Transfer)?;
        let extent = &Extent::contiguous(offset, target.len());
        run(stream, vec![Request { input: self, extent, target }], Padding::Kept, report)
    }
}

impl Request<'_> {
    fn item(&self) -> Item {
        let (direct, offset) = (self.input.is_direct(), self.extent.offset);
        // Direct reads are cut at the file's pages, which could split an element of an array.
        let is_plain = self.extent.is_plain() && !(direct && self.target.as_span().is_array());
        let file = self.input.id();
        let supply = if is_plain {
            Supply::File { file, offset, direct }
        } else {
            Supply::Scratch { at: 0 }
        };
        Item { supply, bytes: self.target.len() }
    }
}

/// Requests whose targets are device memory of the stream's context.
struct Load<'a> {
    stream: &'a Stream,
    requests: &'a [Request<'a>],
    layout: Layout,
    /// The reads from this one on leave their bytes in the shared cache.
    first_demoted: usize,
    scratch: &'a Scratch,
    done: &'a AtomicU64,
}

impl Load<'_> {
    fn target(&self, segment: &Segment) -> Span<'_> {
        self.requests[segment.item].target.as_span()
    }

    fn place(&self, segment: &Segment) -> Place {
        self.target(segment).place().at(segment.offset)
    }

    /// Whether one copy can serve both segments: they lie equally far apart in the slot and in one
    /// block of the driver's, with nothing between them that must be kept.
    fn are_adjacent(&self, first: &Segment, second: &Segment) -> bool {
        let step = self.layout.padding.end_of(first.offset + first.slot.len()) - first.offset;
        second.slot.start == first.slot.start + step
            && self.place(first).at(step) == self.place(second)
    }

    fn enqueue(&self, queue: &Queue, slot: Place, segments: &[Segment]) -> Result<()> {
        segments.chunk_by(|first, second| self.are_adjacent(first, second)).try_for_each(|run| {
            let (start, end) = (run[0].slot.start, run[run.len() - 1].slot.end);
            let op = Op::Copy {
                source: slot.at(start),
                target: self.place(&run[0]),
                bytes: end - start,
            };
            // SAFETY: the copy reads the slot. It writes its segments' targets, which are borrowed
            // mutably and whose uses are listed, and no padding but that of their own new blocks.
            unsafe { queue.enqueue(&op) }
        })
    }
}

// SAFETY: a layout keeps the reads of a batch apart, and inside its slot size.
unsafe impl StagedTransfer for Load<'_> {
    fn is_upload(&self) -> bool {
        true
    }

    fn starts(&self) -> &[usize] {
        &self.layout.starts
    }

    fn slot_bytes(&self) -> usize {
        self.layout.slot_bytes
    }

    fn in_slot(&self, _batch: usize, chunk: usize) -> Range<usize> {
        self.layout.reads[chunk].room()
    }

    fn on_host(&self, chunk: usize, bytes: &mut [u8]) -> Result<()> {
        let read = &self.layout.reads[chunk];
        let Request { input, extent, .. } = self.requests[read.item];
        match read.supply {
            Supply::File { offset, .. } => input.read(offset, bytes, read.slot.len()),
            Supply::Scratch { at } => self.scratch.read(input, extent, at, bytes),
        }?;
        if chunk >= self.first_demoted {
            memcpy::demote(bytes);
        }
        Ok(())
    }

    fn on_device(&self, batch: usize, slot: Place) -> Result<()> {
        let segments = &self.layout.segments[batch];
        let operands: Vec<Operand<'_>> =
            segments.iter().map(|segment| self.target(segment).write()).collect();
        self.stream.run(&operands, None, &mut |queue| self.enqueue(queue, slot, segments))?;
        self.done.fetch_add(segments.iter().map(|part| part.slot.len() as u64).sum(), Relaxed);
        Ok(())
    }
}
