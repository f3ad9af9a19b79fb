//! Restoring parked data of each type, beside a plain copy from pinned memory.

use anyhow::Result;
use memlane::DeviceBuffer;
use memlane::offload::Parked;

use super::weights::Weights;
use super::{check, repeated, scaled, skip};
use crate::bench::{Bench, GIB, MIB};
use crate::peers::Direction;
use crate::row::Target::{Percent, Times};
use crate::row::{OURS, Row, Unit};
use crate::table::size;

pub(in crate::groups) fn run(bench: &Bench) -> Result<()> {
    let weights = Weights::new(bench)?;
    let (row, stored) = restore(bench, "bf16", &weights.bf16, 1)?;
    let cores = row.ours().map_or(0.0, |ours| ours.cores);
    bench.report(
        row.target(&[Times(1.35, "pinned")])
            .require(stored <= 72.0, format!("{stored:.1}% of the size [72]"))
            .require(cores < 1.5, "on one core")
            .note(weights.origin),
    );
    let (row, stored) = restore(bench, "random", &bench.data()[..bench.scaled(16 * MIB)], 1)?;
    let size = format!("{stored:.1}% of the size [101]");
    bench.report(row.target(&[Percent(97.0, "pinned")]).require(stored <= 101.0, size));

    for (name, sample, tensors) in [
        ("bf16", &weights.bf16, 32),
        ("bf16", &weights.bf16, 256),
        ("zeros", &vec![0; weights.bf16.len()], 1),
        ("f32", &weights.f32(), 1),
        ("f16", &weights.f16(), 1),
        ("Q8_0", &weights.q8(), 1),
    ] {
        let (row, stored) = restore(bench, name, sample, tensors)?;
        bench.report(row.note(format!("{stored:.1}% of the size")));
    }
    Ok(())
}

/// Restores 1 GiB in so many tensors. Also returns the percentage of their size that was stored.
fn restore(bench: &Bench, name: &str, sample: &[u8], tensors: usize) -> Result<(Row, f64)> {
    let (context, bytes) = (bench.context()?, scaled(bench, GIB));
    let (stream, each) = (context.stream(), bytes / tensors);
    let on_device = DeviceBuffer::from_slice(stream, sample)?;
    let mut pairs = Vec::new();
    for tensor in 0..tensors {
        let buffer = repeated(stream, &on_device, skip(tensor), each)?;
        pairs.push((Parked::new(stream, &buffer)?, buffer));
    }
    let stored: usize = pairs.iter().map(|(parked, _)| parked.stored_bytes()).sum();

    let times = if tensors > 1 { format!("{tensors} x ") } else { String::new() };
    let mut race =
        bench.race(format!("restore {name} {times}{}", size(each)), Unit::Bytes).at_most(7);
    race.enter(OURS, |lap| {
        pairs.iter_mut().try_for_each(|(_, buffer)| stream.fill(buffer, 0xa5))?;
        stream.synchronize()?;
        lap.time(bytes, || {
            pairs.iter_mut().try_for_each(|(parked, buffer)| parked.restore(stream, buffer))?;
            Ok(stream.synchronize()?)
        })?;
        let mut checked = pairs.iter().enumerate().filter(|_| lap.checks);
        checked.try_for_each(|(tensor, (_, buffer))| {
            check(bench, stream, buffer.view(..), sample, skip(tensor))
        })
    });
    if let Some(cuda) = &bench.cuda {
        race.enter("pinned", cuda.limit(Direction::Up, bytes, 1)?);
    }
    Ok((race.run(), 100.0 * stored as f64 / bytes as f64))
}
