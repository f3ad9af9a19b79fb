//! Weights that leave the device and come back. Rates count unpacked bytes.

mod layers;
mod park;
mod sleep;
mod weights;

use anyhow::Result;
use memlane::{DeviceBuffer, Stream, View};

use crate::bench::Bench;
use crate::data;
pub(super) use layers::run as layers;
pub(super) use park::run as park;
pub(super) use sleep::run as sleep;

/// A size, as this run takes it. The CPU backend codes on one core, so it gets still less.
fn scaled(bench: &Bench, full: usize) -> usize {
    bench.scaled(if bench.device.is_gpu() { full } else { full / 8 })
}

/// A buffer that holds `sample` again and again, starting `skip` bytes into it.
fn repeated(
    on: &Stream,
    sample: &DeviceBuffer<u8>,
    skip: usize,
    bytes: usize,
) -> Result<DeviceBuffer<u8>> {
    let (mut buffer, mut at) = (DeviceBuffer::try_zeros(on, bytes)?, 0);
    while at < bytes {
        let from = (skip + at) % sample.len();
        let len = (sample.len() - from).min(bytes - at);
        on.copy(&sample.view(from..from + len), &mut buffer.view_mut(at..at + len))?;
        at += len;
    }
    Ok(buffer)
}

/// Checks that `found` holds what [`repeated`] made.
fn check(
    bench: &Bench,
    on: &Stream,
    found: View<'_, u8>,
    sample: &[u8],
    skip: usize,
) -> Result<()> {
    let (bytes, mut at) = (&mut bench.scratch()[..found.len()], 0);
    on.download(&found, bytes)?;
    while at < bytes.len() {
        let from = (skip + at) % sample.len();
        let len = (sample.len() - from).min(bytes.len() - at);
        data::compare(&bytes[at..at + len], &sample[from..from + len])?;
        at += len;
    }
    Ok(())
}

/// Where in the sample a tensor starts, so that no two are alike.
fn skip(tensor: usize) -> usize {
    tensor * 4100
}
