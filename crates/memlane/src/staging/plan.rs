//! How a staged transfer is cut up: into batches for the device, and those into chunks for threads.
//!
//! PCIe idles for about 4 µs between two copies, so batches should be large. But the device cannot start
//! an upload until the host has filled the first batch, and the host cannot finish a download until the
//! device has sent the last. So batches start small and grow, and a download's shrink again at its end.
//! All the slots together fit a server's last-level cache, which cores reach faster than memory.
//!
//! On a busy host, a thread that loses its core holds up its slot for a time slice. There the same memory
//! is cut into many more slots than there are threads, and a short transfer takes no helpers at all.

#![forbid(unsafe_code)]

use std::ops::Range;

use memlane_core::Result;
use smallvec::SmallVec;

use super::Threads;
use crate::context::Stream;
use crate::os::{HUGE_PAGE, PAGE};
use crate::pool::{MIN_SLOT, Share, Slot};
use crate::sync::Mutex;

const MAX_CHUNK: usize = 256 << 10;
const MIN_BATCH: usize = 512 << 10;
const MAX_BATCH: usize = 8 << 20;
/// No batch is more than the transfer divided by this.
const BATCH_DIVISOR: usize = 8;
/// A transfer's slots add up to this, more than the cores' own caches hold, if that is not too many.
pub(super) const ALL_SLOTS: usize = 48 << 20;
const MAX_SLOTS: usize = 12;
/// With no more threads than this, it is they that bound the rate, and not the device.
pub(crate) const FEW_THREADS: usize = 4;
/// Below this, a short start and end count for more than few batches, so those are half the size.
pub(super) const MIN_LONG: usize = 256 << 20;
/// A lone thread's first batch, after which the device works beside it.
const MIN_BATCH_ALONE: usize = 128 << 10;
/// The first batch of a transfer that begins while the device still has the end of the last.
const MIN_BATCH_IN_SERIES: usize = 2 << 20;
/// A short transfer has up to this many more batches than its size suggests, since the first are small.
const SMALL_BATCHES: usize = 4;

/// What the host does with a chunk, as far as that decides its size.
#[derive(Clone, Copy)]
pub(crate) enum Grain {
    /// It copies memory and never sleeps, on the threads that [`Threads::for_copy`] chose.
    Copy(Threads),
    /// It does about as much, such as reading a cached file.
    Fine,
    /// It pays for each chunk: a wait for a disk, or the fault of a huge page. `address` is where
    /// its memory starts. Chunks end with its huge pages, so that two threads never fault in one.
    Coarse { address: usize },
}

pub(crate) struct Plan<'a> {
    bytes: usize,
    /// These three are powers of two, in rising order.
    pub(crate) chunk: usize,
    min_batch: usize,
    largest_batch: usize,
    pub(crate) slots: usize,
    pub(super) threads: Threads,
    /// Whether a chunk that takes long shows that its thread lost its core.
    pub(super) never_sleeps: bool,
    /// Whether the device still has most slots of the transfer before, which shows that it is the slower side.
    pub(super) is_device_behind: bool,
    /// It is taken with the plan, because free memory may lie in pieces that are too small for a batch.
    first_slot: Mutex<Result<Option<Slot<'a>>>>,
    _share: Option<Share<'a>>,
}

impl<'a> Plan<'a> {
    /// A plan for `bytes`, within the part of the staging limit that the transfer is promised.
    pub(crate) fn new(stream: &'a Stream, bytes: usize, grain: Grain) -> Self {
        let never_sleeps = matches!(grain, Grain::Copy(_));
        if bytes <= MIN_SLOT {
            return Self {
                bytes,
                chunk: MIN_SLOT,
                min_batch: MIN_SLOT,
                largest_batch: MIN_SLOT,
                slots: 1,
                threads: Threads::ALONE,
                never_sleeps,
                is_device_behind: false,
                first_slot: Mutex::new(Ok(None)),
                _share: None,
            };
        }
        let (mut threads, largest_chunk) = match grain {
            Grain::Copy(threads) => (threads, MAX_CHUNK),
            Grain::Fine => (Threads::for_copy(stream, bytes), MAX_CHUNK),
            Grain::Coarse { .. } => (Threads::for_coarse_work(stream, bytes), HUGE_PAGE),
        };
        let chunk = (bytes / 32).next_power_of_two().clamp(MIN_SLOT, largest_chunk);
        threads.count = threads.count.min(bytes.div_ceil(chunk));
        let mut min_batch = if threads.count == 1 { MIN_BATCH_ALONE } else { MIN_BATCH };
        let (batch, count) = batches_for(bytes, chunk, min_batch, threads);

        let (slots, timeline) = (&stream.shared().slots, stream.timeline());
        // With a slot for every batch, an upload need not wait for its stream.
        let needed = bytes.next_multiple_of(batch) + SMALL_BATCHES * batch;
        let share = slots.share(&timeline, (count * batch).min(needed));
        if threads.count > FEW_THREADS {
            slots.pin_ahead(share.bytes.min(bytes));
        }
        if threads.have_time_to_spare() && share.in_flight >= MIN_BATCH_IN_SERIES {
            // The thread that asks for the series needs a core too. If a helper took that while the thread
            // was in the driver, the driver's lock would stop this transfer.
            threads.count -= 1;
            min_batch = MIN_BATCH_IN_SERIES;
        }
        let mut largest_batch = batch;
        while largest_batch > MIN_SLOT && share.bytes < (3 * largest_batch).min(bytes) {
            largest_batch /= 2;
        }
        let first_slot = loop {
            match slots.take_within_limit(&timeline, largest_batch.min(bytes)) {
                Ok(None) if largest_batch > MIN_SLOT => largest_batch /= 2,
                taken => break Mutex::new(taken),
            }
        };
        let chunk = chunk.min(largest_batch);
        Self {
            bytes,
            chunk,
            min_batch: min_batch.clamp(chunk, largest_batch),
            largest_batch,
            slots: (share.bytes / largest_batch).max(1),
            threads,
            never_sleeps,
            is_device_behind: share.in_flight > ALL_SLOTS / 2,
            first_slot,
            _share: Some(share),
        }
    }

    /// A slot for the largest batch, if the plan has one and this is the first call.
    pub(super) fn take_first_slot(&self) -> Result<Option<Slot<'a>>> {
        std::mem::replace(&mut self.first_slot.lock(), Ok(None))
    }

    /// The size of the batch that follows the first `done` bytes: a whole number of chunks.
    pub(crate) fn batch_after(&self, done: usize, upload: bool) -> usize {
        let nearest_end = if upload { done } else { done.min(self.bytes.saturating_sub(done)) };
        (nearest_end / 2).clamp(self.min_batch, self.largest_batch) / self.chunk * self.chunk
    }

    /// Cuts the bytes into chunks and batches.
    pub(crate) fn cut(&self, grain: Grain, upload: bool) -> Cuts {
        let skew = match grain {
            Grain::Coarse { address } if self.bytes > 4 * self.chunk => {
                address % self.chunk / PAGE * PAGE
            }
            _ => 0,
        };
        let (chunks, mut starts) = ((self.bytes + skew).div_ceil(self.chunk), SmallVec::new());
        let mut next = 0;
        while next < chunks {
            starts.push(next);
            next += self.batch_after(next * self.chunk, upload) / self.chunk;
        }
        starts.push(chunks);
        Cuts { bytes: self.bytes, chunk: self.chunk, skew, starts }
    }
}

/// The size of the largest batch, and how many slots of that size the transfer could use.
fn batches_for(bytes: usize, chunk: usize, min_batch: usize, threads: Threads) -> (usize, usize) {
    let (largest, all_slots, max_slots) = match (threads.count, bytes) {
        // A few threads cannot fill PCIe, and copy fastest through slots that stay cached.
        (..=FEW_THREADS, _) => (MAX_BATCH / 8, ALL_SLOTS / 8, MAX_SLOTS),
        (_, ..MIN_LONG) if threads.expect_stalls => (MAX_BATCH / 8, ALL_SLOTS, usize::MAX),
        _ if threads.expect_stalls => (MAX_BATCH / 4, ALL_SLOTS, usize::MAX),
        (_, ..MIN_LONG) => (MAX_BATCH / 2, ALL_SLOTS, MAX_SLOTS),
        _ => (MAX_BATCH, ALL_SLOTS, MAX_SLOTS),
    };
    let batch = (bytes / BATCH_DIVISOR).next_power_of_two().clamp(min_batch, largest).max(chunk);
    // Enough for every thread to have a chunk, and its next.
    (batch, (all_slots / batch).min(max_slots).max((2 * threads.count * chunk).div_ceil(batch)))
}

/// A range of bytes, in chunks and batches.
pub(crate) struct Cuts {
    bytes: usize,
    chunk: usize,
    /// How much shorter than the others the first chunk is.
    skew: usize,
    /// The first chunk of each batch, then the number of chunks.
    pub(crate) starts: SmallVec<[usize; 8]>,
}

impl Cuts {
    fn boundary(&self, chunk: usize) -> usize {
        (chunk * self.chunk).saturating_sub(self.skew).min(self.bytes)
    }

    pub(crate) fn chunk(&self, chunk: usize) -> Range<usize> {
        self.boundary(chunk)..self.boundary(chunk + 1)
    }

    pub(crate) fn batch(&self, batch: usize) -> Range<usize> {
        self.boundary(self.starts[batch])..self.boundary(self.starts[batch + 1])
    }

    /// Where a chunk lies, counted from the start of its batch.
    pub(crate) fn chunk_in_batch(&self, batch: usize, chunk: usize) -> Range<usize> {
        let (start, chunk) = (self.batch(batch).start, self.chunk(chunk));
        chunk.start - start..chunk.end - start
    }

    pub(crate) fn largest_batch(&self) -> usize {
        (0..self.starts.len() - 1).map(|batch| self.batch(batch).len()).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Device;

    #[test]
    fn an_upload_of_up_to_four_mebibytes_has_a_slot_for_every_batch() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        for (count, expect_stalls) in [(1, false), (2, false), (16, false), (2, true), (16, true)] {
            let grain = Grain::Copy(Threads { count, expect_stalls, ..Threads::ALONE });
            for bytes in (0..4 << 20).step_by(PAGE).flat_map(|bytes| [bytes + 1, bytes + PAGE]) {
                let plan = Plan::new(ctx.stream(), bytes, grain);
                let batches = plan.cut(grain, true).starts.len() - 1;
                assert!(
                    batches <= plan.slots,
                    "{bytes} bytes on {count} threads: {batches} batches"
                );
            }
        }
    }

    #[cfg(feature = "unstable-testing")]
    #[test]
    fn an_upload_behind_another_starts_with_large_batches_and_spares_a_core() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        let start = || {
            let threads = Threads { count: 16, ..Threads::ALONE };
            let plan = Plan::new(ctx.stream(), 64 << 20, Grain::Copy(threads));
            (plan.batch_after(0, true), plan.threads.count)
        };
        let pause = crate::testing::pause(ctx.stream());
        assert_eq!(start(), (MIN_BATCH, 16));
        let _buffer = crate::memory::DeviceBuffer::from_slice(&ctx, &vec![1_u8; 3 << 20]).unwrap();
        assert_eq!(start(), (MIN_BATCH_IN_SERIES, 15));
        drop(pause);
        ctx.stream().synchronize().unwrap();
        assert_eq!(start(), (MIN_BATCH, 16));
    }

    #[cfg(feature = "unstable-testing")]
    #[test]
    fn a_load_demotes_its_end_only_while_the_device_is_behind() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        let grain = Grain::Copy(Threads { count: 16, ..Threads::ALONE });
        let demotes = || {
            let plan = Plan::new(ctx.stream(), 64 << 20, grain);
            crate::staging::memcpy::last_chunks_to_demote(&plan) > 0
        };
        let mut buffer = crate::memory::DeviceBuffer::<u8>::zeros(&ctx, 1);
        ctx.stream().synchronize().unwrap();
        let pause = crate::testing::pause(ctx.stream());
        assert!(!demotes());
        let timeline = ctx.stream().timeline();
        let slots = [(); 8].map(|()| ctx.shared().slots.take(&timeline, MAX_BATCH / 2).unwrap());
        for mut slot in slots {
            slot.submit(&timeline, true, &mut |_| ctx.stream().fill(&mut buffer, 1)).unwrap();
        }
        assert!(demotes());
        drop(pause);
        ctx.stream().synchronize().unwrap();
        assert!(!demotes());
    }

    #[test]
    fn chunks_tile_batches_and_batches_the_range_within_any_budget() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        for budget in [0, 1 << 20, 128 << 20] {
            ctx.set_staging_limit(budget);
            for bytes in [1, MIN_SLOT, MIN_SLOT + 1, (5 << 20) + 1, 1 << 30] {
                for grain in [
                    Grain::Fine,
                    Grain::Coarse { address: 16 },
                    Grain::Coarse { address: HUGE_PAGE - 1 },
                ] {
                    let plan = Plan::new(ctx.stream(), bytes, grain);
                    let (cuts, mut end) = (plan.cut(grain, bytes % 2 == 1), 0);
                    for (batch, chunks) in cuts.starts.windows(2).enumerate() {
                        assert_eq!(cuts.batch(batch).start, end);
                        for chunk in (chunks[0]..chunks[1]).map(|chunk| cuts.chunk(chunk)) {
                            assert!(chunk.start == end && chunk.end > end);
                            end = chunk.end;
                        }
                        assert_eq!(cuts.batch(batch).end, end);
                    }
                    assert_eq!(end, bytes);
                    assert!(plan.slots * cuts.largest_batch() <= (budget / 2).max(MIN_SLOT));
                }
            }
        }
    }
}
