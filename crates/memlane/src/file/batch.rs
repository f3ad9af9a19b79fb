//! Loads ranges of files as one job.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::input::{Input, check_range, size_of_file};
use super::layout::{Extent, Layout, Segment};
use super::{FileLoader, FileRange};
use crate::backend::{ALIGNMENT, Op, Place, Queue};
use crate::context::Stream;
use crate::memory::{Allocation, DeviceBuffer, Operand, Part, Span, SpanMut};
use crate::os::PAGE;
use crate::staging::engine::{self, StagedTransfer};
use crate::staging::{Grain, Plan};

/// The most files that are open at once.
const MAX_FILES: usize = 64;
/// Buffers are cut from one allocation until they add up to this. One of them that lives on keeps
/// that allocation from the driver.
const GROUP_BYTES: usize = 1 << 30;

/// A span, and where in which file its bytes are.
struct Wanted<'a> {
    file: usize,
    offset: u64,
    target: Span<'a>,
}

/// The bytes read so far, of `total`.
struct Progress {
    done: AtomicU64,
    total: u64,
}

impl FileLoader<'_> {
    /// Loads each range into a buffer of its own, aligned to 256 bytes.
    ///
    /// It is one job: small ranges share reads and copies, most of all if they are in file order.
    ///
    /// # Errors
    /// `InvalidArgument`, before anything is allocated, if a range is not inside its file. `Io` with
    /// the path and the cause; `OutOfMemory`.
    pub fn load_ranges(&mut self, ranges: &[FileRange]) -> Result<Vec<DeviceBuffer<u8>>> {
        self.stream.shared().gate.check()?;
        let mut lens: HashMap<&Path, u64> = HashMap::new();
        let mut sizes = Vec::with_capacity(ranges.len());
        for FileRange { path, range } in ranges {
            let len = lens.get(&**path).copied().map_or_else(|| size_of_file(path), Ok)?;
            lens.insert(path, len);
            sizes.push(check_range(path, len, range)?);
        }
        let buffers = allocate(&self.stream, &sizes)?;
        let progress = Progress {
            done: AtomicU64::new(0),
            total: sizes.iter().map(|&bytes| bytes as u64).sum(),
        };
        let mut rest = ranges.iter().zip(&buffers).peekable();
        while rest.peek().is_some() {
            let (mut files, mut wanted) = (Vec::<Input>::new(), Vec::new());
            while let Some(&(FileRange { path, range }, buffer)) = rest.peek() {
                let file = files
                    .iter()
                    .rposition(|input| input.path.as_os_str() == path.as_os_str())
                    .unwrap_or(files.len());
                if file == MAX_FILES {
                    break;
                }
                if file == files.len() {
                    files.push(Input::open(path, self.direct)?);
                }
                wanted.push(Wanted { file, offset: range.start, target: buffer.part.span() });
                rest.next();
            }
            // SAFETY: the buffers are new, whole and ours, and are returned only once filled.
            unsafe { self.read_all(&self.stream.clone(), &files, &wanted, &progress) }?;
        }
        (self.progress)(progress.total, Some(progress.total));
        Ok(buffers)
    }

    /// Fills `target` from `offset` on. The range has been checked.
    pub(super) fn read_into(
        &mut self,
        input: &Input,
        offset: u64,
        target: SpanMut<'_>,
    ) -> Result<()> {
        let stream = self.stream.reaching(target.as_span())?.clone();
        target.as_span().check_host_access(true)?;
        if target.as_span().is_array() && input.is_direct() && !offset.is_multiple_of(PAGE as u64) {
            // Direct reads are cut at the file's pages, which could split an element.
            let mut linear = DeviceBuffer::<u8>::unset(&stream, target.len())?;
            self.read_into(input, offset, linear.part.span_mut())?;
            return stream.copy_span(linear.part.span(), target);
        }
        let progress = Progress { done: AtomicU64::new(0), total: target.len() as u64 };
        if target.as_span().is_on_host() {
            stream.produce(target, Grain::Fine, &|range: Range<usize>, chunk: &mut [u8]| {
                input.read(offset + range.start as u64, chunk, range.len())
            })?;
        } else {
            let wanted = [Wanted { file: 0, offset, target: target.into_span() }];
            // SAFETY: the one target is device memory of the stream's context, and ours alone.
            unsafe { self.read_all(&stream, std::slice::from_ref(input), &wanted, &progress) }?;
        }
        (self.progress)(progress.total, Some(progress.total));
        Ok(())
    }

    /// # Safety
    /// The targets are device memory of the stream's context, borrowed mutably. If there are
    /// several, each is all of a block from the pool.
    unsafe fn read_all(
        &mut self,
        stream: &Stream,
        files: &[Input],
        wanted: &[Wanted<'_>],
        progress: &Progress,
    ) -> Result<()> {
        let bytes: usize = wanted.iter().map(|range| range.target.bytes).sum();
        if bytes == 0 {
            return Ok(());
        }
        let grain = if files.iter().any(Input::is_direct) {
            Grain::Coarse { address: 0 }
        } else {
            Grain::Fine
        };
        let plan = Plan::new(stream, bytes.saturating_add(wanted.len() * ALIGNMENT), grain);
        let extents = wanted.iter().map(|range| Extent {
            file: range.file,
            direct: files[range.file].is_direct(),
            offset: range.offset,
            bytes: range.target.bytes,
        });
        let layout = Layout::new(extents, plan.chunk, &|done| plan.batch_after(done, true));
        engine::run(stream, &Load { stream, files, wanted, layout, progress }, &plan, &mut || {
            (self.progress)(progress.done.load(Relaxed), Some(progress.total));
        })?;
        stream.shared().count_moved(true, false, bytes);
        Ok(())
    }
}

/// Buffers of these sizes, which hold whatever they held. Neighbours are adjacent where possible.
fn allocate(stream: &Stream, sizes: &[usize]) -> Result<Vec<DeviceBuffer<u8>>> {
    let mut buffers = Vec::with_capacity(sizes.len());
    while buffers.len() < sizes.len() {
        let (rest, mut total) = (&sizes[buffers.len()..], 0_usize);
        let fitting = rest.iter().take_while(|&&bytes| {
            total = total.saturating_add(bytes);
            total <= GROUP_BYTES
        });
        let group = &rest[..fitting.count().max(1)];
        let filled: Vec<usize> = group.iter().copied().filter(|&bytes| bytes > 0).collect();
        let blocks = (filled.len() > 1)
            .then(|| stream.shared().memory.allocate_together(stream.arena(), &filled));
        let mut blocks = blocks.flatten().unwrap_or_default().into_iter();
        for &bytes in group {
            let allocation = match (bytes > 0).then(|| blocks.next()).flatten() {
                Some(block) => Allocation::of_block(stream, block, bytes),
                None => Allocation::on_device(stream, crate::memory::size_of_slice::<u8>(bytes)?)?,
            };
            buffers.push(DeviceBuffer { part: Part::new(allocation, bytes) });
        }
    }
    Ok(buffers)
}

struct Load<'a> {
    stream: &'a Stream,
    files: &'a [Input],
    wanted: &'a [Wanted<'a>],
    layout: Layout,
    progress: &'a Progress,
}

impl Load<'_> {
    fn place(&self, segment: &Segment) -> Place {
        self.wanted[segment.target].target.place().at(segment.offset)
    }

    /// Whether one copy can serve both segments. It then also writes the padding between them,
    /// which belongs to the first one's block.
    fn are_adjacent(&self, first: &Segment, second: &Segment) -> bool {
        let step = first.slot.len().next_multiple_of(ALIGNMENT);
        first.offset.is_multiple_of(ALIGNMENT)
            && second.slot.start == first.slot.start + step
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
            // SAFETY: the copy lies in the slot and in its segments' blocks, whose uses are listed.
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
        self.files[read.file].read(read.offset, bytes, read.slot.len())
    }

    fn on_device(&self, batch: usize, slot: Place) -> Result<()> {
        let segments = &self.layout.segments[batch];
        let operands: Vec<Operand<'_>> =
            segments.iter().map(|segment| self.wanted[segment.target].target.write()).collect();
        self.stream.run(&operands, None, &mut |queue| self.enqueue(queue, slot, segments))?;
        self.progress
            .done
            .fetch_add(segments.iter().map(|segment| segment.slot.len() as u64).sum(), Relaxed);
        Ok(())
    }
}
