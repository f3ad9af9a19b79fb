//! The new buffers of a load.

#![forbid(unsafe_code)]

use memlane_core::Result;

use crate::context::Stream;
use crate::memory::{Allocation, DeviceBuffer, Part};

/// Buffers are cut from one allocation until they add up to this. One of them that lives on keeps
/// that allocation from the driver.
const GROUP_BYTES: usize = 1 << 30;

/// Buffers of these sizes, which hold whatever they held. Neighbours are adjacent where possible.
pub(super) fn allocate(stream: &Stream, sizes: &[usize]) -> Result<Vec<DeviceBuffer<u8>>> {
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
