//! A reservation of addresses, and the chunks of memory behind its start.
//!
//! Each chunk costs driver calls, and can only be unmapped whole. So a chunk is at most an eighth
//! of what lies before it: a GiB takes 56 chunks, not 512, and a shrink strands at most an eighth.

use std::sync::Arc;

use memlane_core::{MemoryType, Result};

use crate::addresses::{self, Layer};
use crate::backend::{BackendKind, Call, Driver, Place, VirtualMemory, virtual_memory};
use crate::pool::{Charge, Pool};

/// A chunk of more than one granule is at most its offset, divided by this.
const CHUNK_DIVISOR: usize = 8;

/// Dropped only once all work on it has finished.
pub(super) struct Mapping {
    chunks: Chunks,
    /// Counts the bytes that may be used. More are mapped only after a failure to unmap.
    charge: Charge,
}

struct Chunks {
    driver: Arc<Driver>,
    start: Place,
    /// The reserved bytes.
    extent: usize,
    granule: usize,
    /// Where each chunk ends. The first starts at 0, and each other where the last ended.
    ends: Vec<usize>,
}

impl Mapping {
    /// Reserves addresses for `bytes`, or for all the device's memory if that is less.
    pub(super) fn new(driver: &Arc<Driver>, pool: &Pool, bytes: usize) -> Result<Self> {
        let granule = call(driver, Call::Query, |memory| memory.granule())?;
        let extent = bytes.clamp(1, driver.capabilities.total_memory).next_multiple_of(granule);
        let start = call(driver, Call::Create, |memory| memory.reserve(extent))
            .map_err(|error| error.context("reserving the addresses of a growable buffer"))?;
        if driver.capabilities.kind == BackendKind::Cpu {
            let range = start.address()..start.address() + extent;
            addresses::insert(Layer::Block, range, MemoryType::Device);
        }
        let chunks =
            Chunks { driver: Arc::clone(driver), start, extent, granule, ends: Vec::new() };
        Ok(Self { chunks, charge: Charge::empty(&pool.ledger) })
    }

    pub(super) fn start(&self) -> Place {
        self.chunks.start
    }

    pub(super) fn extent(&self) -> usize {
        self.chunks.extent
    }

    /// The bytes that may be used.
    pub(super) fn usable(&self) -> usize {
        self.charge.reserved()
    }

    pub(super) fn set_live(&mut self, bytes: usize) {
        self.charge.set_live(bytes);
    }

    /// Makes the first `bytes` usable, within the pool's limit.
    pub(super) fn grow(&mut self, pool: &Pool, bytes: usize) -> Result<()> {
        let (chunks, usable) = (&mut self.chunks, self.charge.reserved());
        if bytes <= usable {
            return Ok(());
        }
        if bytes > chunks.extent {
            return Err(pool.out_of_memory(bytes - usable));
        }
        let end = bytes.next_multiple_of(chunks.granule);
        let ((), more) = pool.charge_unused(end - usable, &mut || {
            // SAFETY: nothing past the usable bytes has been given to any work.
            chunks.map_to(end).inspect_err(|_| drop(unsafe { chunks.unmap_from(usable) }))
        })?;
        self.charge.absorb(more);
        Ok(())
    }

    /// Where the chunks that hold any of the first `bytes` end.
    pub(super) fn kept_for(&self, bytes: usize) -> usize {
        let ends = &self.chunks.ends;
        match ends.get(ends.partition_point(|&end| end < bytes)) {
            Some(&end) if bytes > 0 => end,
            _ => bytes,
        }
    }

    /// Gives back each chunk that holds none of the first `bytes`.
    ///
    /// # Safety
    /// All work on those chunks has finished.
    pub(super) unsafe fn shrink(&mut self, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.chunks.unmap_from(bytes) };
        self.charge.shrink_to(self.chunks.mapped());
        outcome
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let Chunks { start, extent, .. } = self.chunks;
        if self.chunks.driver.capabilities.kind == BackendKind::Cpu {
            addresses::remove(Layer::Block, start.address());
        }
        // SAFETY: the allocation has waited. A failure leaks what is left.
        let _ = unsafe {
            self.chunks.unmap_from(0).and_then(|()| {
                call(&self.chunks.driver, Call::Release, |memory| memory.unreserve(start, extent))
            })
        };
    }
}

impl Chunks {
    fn mapped(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// `end` is a whole number of granules within the reservation.
    fn map_to(&mut self, end: usize) -> Result<()> {
        while self.mapped() < end {
            let at = self.mapped();
            let bytes = largest_chunk(at, self.granule).min(end - at);
            // SAFETY: the range is whole granules of the reservation, past all that is mapped.
            call(&self.driver, Call::Allocate, |memory| unsafe {
                memory.map(self.start.at(at), bytes)
            })?;
            self.ends.push(at + bytes);
        }
        Ok(())
    }

    /// # Safety
    /// All work on the chunks that start at or after `offset` has finished.
    unsafe fn unmap_from(&mut self, offset: usize) -> Result<()> {
        while let Some((&end, before)) = self.ends.split_last()
            && let at = before.last().copied().unwrap_or(0)
            && at >= offset
        {
            // SAFETY: this is one whole chunk, and the caller's promise.
            call(&self.driver, Call::Release, |memory| unsafe {
                memory.unmap(self.start.at(at), end - at)
            })?;
            self.ends.pop();
        }
        Ok(())
    }
}

fn call<R>(
    driver: &Driver,
    call: Call,
    f: impl FnOnce(&dyn VirtualMemory) -> Result<R>,
) -> Result<R> {
    driver.call(call, |backend| f(virtual_memory(backend)?))
}

/// The most bytes that a chunk at `offset` may have.
fn largest_chunk(offset: usize, granule: usize) -> usize {
    granule << (offset / granule / CHUNK_DIVISOR).max(1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_few_and_never_more_than_an_eighth_of_what_precedes_them() {
        const GRANULE: usize = 2 << 20;
        let (mut at, mut chunks) = (0, 0);
        while at < 1 << 30 {
            let bytes = largest_chunk(at, GRANULE);
            assert!(bytes.is_multiple_of(GRANULE) && bytes <= GRANULE.max(at / 8), "at {at}");
            (at, chunks) = (at + bytes, chunks + 1);
        }
        assert_eq!((at, chunks), (1 << 30, 56));
    }
}
