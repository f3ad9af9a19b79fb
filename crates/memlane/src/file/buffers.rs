//! The new buffers of a load.

#![forbid(unsafe_code)]

use memlane_core::Result;

use crate::context::{Activity, Stream};
use crate::memory::{Allocation, DeviceBuffer, Part};

/// Buffers of these sizes, which hold whatever they held. Neighbours are adjacent where possible.
pub(super) fn allocate(stream: &Stream, sizes: &[usize]) -> Result<Vec<DeviceBuffer<u8>>> {
    let (arena, _ticket) = stream.arena_for_buffers(Activity::Transfer)?;
    let filled: Vec<usize> = sizes.iter().copied().filter(|&bytes| bytes > 0).collect();
    let blocks =
        (filled.len() > 1).then(|| stream.shared().memory.allocate_together(arena, &filled));
    let mut blocks = blocks.flatten().unwrap_or_default().into_iter();
    let buffer = |&bytes: &usize| {
        let allocation = match (bytes > 0).then(|| blocks.next()).flatten() {
            Some(block) => Allocation::of_buffer_block(stream, block, bytes),
            None => Allocation::for_buffer(stream, crate::memory::size_of_slice::<u8>(bytes)?)?,
        };
        Ok(DeviceBuffer { part: Part::new(allocation, bytes) })
    };
    sizes.iter().map(buffer).collect()
}
