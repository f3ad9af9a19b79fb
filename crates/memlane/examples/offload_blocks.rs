//! Moves a sequence's blocks of a paged key-value cache out to pinned memory, and later back into
//! other blocks. Each direction is one call for all the layers, on a stream beside the model's.

use memlane::prelude::*;

const LAYERS: usize = 16;
/// 16 tokens of 8 heads of 128 half-precision values: 32 KiB.
const BLOCK_LEN: usize = 16 * 8 * 128;
const DEVICE_BLOCKS: usize = 32;
const HOST_BLOCKS: usize = 8;

fn main() -> memlane::Result<()> {
    let ctx = Context::new()?;
    let swapping = ctx.create_stream()?;
    let mut cache = (0..LAYERS)
        .map(|layer| {
            let blocks = (0..DEVICE_BLOCKS).flat_map(|block| contents(layer, block));
            DeviceBuffer::from_slice(&ctx, &blocks.collect::<Vec<u16>>())
        })
        .collect::<memlane::Result<Vec<_>>>()?;
    let mut host = PageLockedMemory::<u16>::try_zeros(&ctx, LAYERS * HOST_BLOCKS * BLOCK_LEN)?;
    let mut host_layers = host.chunk_views_mut(HOST_BLOCKS * BLOCK_LEN);

    // A table pairs each source block with its target block.
    let offload = [(17, 0), (3, 1), (4, 2), (29, 7), (11, 5)];
    swapping.copy_blocks_batch(cache.iter().zip(&mut host_layers), BLOCK_LEN, &offload)?;

    // The model may overwrite the cache at once: its stream waits until the blocks have been read.
    for layer in &mut cache {
        ctx.stream().fill(layer, 0)?;
    }

    let restore = [(0, 8), (1, 9), (2, 10), (7, 0), (5, 31)];
    swapping.copy_blocks_batch(host_layers.iter().zip(&mut cache), BLOCK_LEN, &restore)?;

    for (layer, buffer) in cache.iter().enumerate() {
        let values = buffer.to_vec()?;
        for ((was, _), (_, now)) in offload.into_iter().zip(restore) {
            let restored = &values[now * BLOCK_LEN..][..BLOCK_LEN];
            assert!(restored.iter().copied().eq(contents(layer, was)));
        }
    }
    println!("{} blocks of {LAYERS} layers left {} and came back", offload.len(), ctx.device());
    Ok(())
}

/// What a block holds at first, which is different for each.
fn contents(layer: usize, block: usize) -> impl Iterator<Item = u16> {
    (0..BLOCK_LEN).map(move |index| (layer * DEVICE_BLOCKS + block + 3 * index) as u16)
}
