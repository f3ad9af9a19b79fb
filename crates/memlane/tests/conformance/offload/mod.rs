//! Memory that goes to the host comes back exactly, and takes no more there than it must.

mod codec;
mod groups;
mod layers;
mod neighbours;
mod parked;
mod races;

use memlane::offload::Parked;

use crate::harness::*;

/// The bytes that are coded together.
const TILE: usize = 4 * KIB;
/// The bytes that are judged and pinned together.
const CHUNK: usize = 32 * MIB;

/// The backends that have groups.
const PAGED: &[BackendKind] = &[Cpu, Cuda];

fn packs(device: &Device) -> bool {
    device.backend() != OpenCl
}

/// Floats that are spread as trained weights are. They repeat after a prime number of them.
fn weights_f32(len: usize, seed: u64) -> Vec<f32> {
    let mut random = Random(seed);
    let normal = |_| {
        let uniform = random.next().to_le_bytes().map(f32::from).iter().sum::<f32>() - 1020.0;
        (uniform + (random.next() >> 40) as f32 / (1 << 24) as f32) * 1e-4
    };
    let mut values =
        (0..len.min(16_381)).map(normal).collect::<Vec<_>>().repeat(len.div_ceil(16_381));
    values.truncate(len);
    values
}

/// The bytes of such weights as bf16.
fn weights(bytes: usize, seed: u64) -> Vec<u8> {
    let period = weights_f32(bytes.div_ceil(2).min(16_381), seed);
    let period: Vec<u16> = period.iter().map(|value| (value.to_bits() >> 16) as u16).collect();
    let mut all = bytemuck::cast_slice::<u16, u8>(&period).repeat(bytes.div_ceil(2 * 16_381));
    all.truncate(bytes);
    all
}

/// Weights where a card does the work. The host is slow to code them in a debug build, so
/// elsewhere only one tile in sixteen is, and the rest are zeros.
fn large_weights(ctx: &Context, bytes: usize, seed: u64) -> Vec<u8> {
    let mut data = weights(bytes, seed);
    if ctx.device().backend() == Cpu || stand_in::is_installed() {
        for tiles in data.chunks_mut(16 * TILE).filter(|tiles| tiles.len() > TILE) {
            tiles[TILE..].fill(0);
        }
    }
    data
}

fn park(ctx: &Context, data: &[u8]) -> Outcome<Parked<u8>> {
    Ok(Parked::new(ctx, &DeviceBuffer::from_slice(ctx, data)?)?)
}

/// Restores over other bytes, and downloads the result.
fn restored(ctx: &Context, parked: &Parked<u8>) -> Outcome<Vec<u8>> {
    let mut target = DeviceBuffer::try_zeros(ctx, parked.len())?;
    ctx.stream().fill(&mut target, 0xa5)?;
    parked.restore(ctx, &mut target)?;
    Ok(target.to_vec()?)
}
