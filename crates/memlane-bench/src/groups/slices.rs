//! Moving plain host memory to the device and back. Every call is waited for before the next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cudarc::driver::{CudaSlice, CudaStream};
use memlane::{Context, DeviceBuffer, Stream};

use crate::bench::{Bench, GIB, KIB, MIB};
use crate::peers::Direction;
use crate::race::Race;
use crate::row::Target::{self, Cpu, Percent, Times, Within, WithinMicros};
use crate::row::{OURS, Row, Unit};
use crate::table::size;
use crate::{data, host};

const STAGING_BOUND: usize = 128 * MIB;

/// A buffer on the device, and one way to reach it. Both calls return once the bytes have arrived.
pub(super) trait Route {
    fn upload(&mut self, source: &[u8]) -> Result<()>;
    fn download(&mut self, target: &mut [u8]) -> Result<()>;

    /// Waits for the stream, as programs do after a download whether or not they need to.
    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(super) struct Ours(Stream, DeviceBuffer<u8>);

impl Ours {
    pub(super) fn new(context: &Context, bytes: usize) -> Result<Self> {
        Self::on(context.stream().clone(), bytes)
    }

    pub(super) fn on(stream: Stream, bytes: usize) -> Result<Self> {
        let buffer = DeviceBuffer::try_zeros(&stream, bytes)?;
        stream.synchronize()?;
        Ok(Self(stream, buffer))
    }
}

impl Route for Ours {
    fn upload(&mut self, source: &[u8]) -> Result<()> {
        self.0.upload(source, &mut self.1)?;
        Ok(self.0.synchronize()?)
    }

    fn download(&mut self, target: &mut [u8]) -> Result<()> {
        Ok(self.0.download(&self.1, target)?)
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }
}

pub(super) struct Cudarc(pub(super) Arc<CudaStream>, pub(super) CudaSlice<u8>);

impl Cudarc {
    pub(super) fn new(stream: Arc<CudaStream>, bytes: usize) -> Result<Self> {
        let slice = stream.alloc_zeros(bytes)?;
        stream.synchronize()?;
        Ok(Self(stream, slice))
    }
}

impl Route for Cudarc {
    fn upload(&mut self, source: &[u8]) -> Result<()> {
        self.0.memcpy_htod(source, &mut self.1)?;
        Ok(self.0.synchronize()?)
    }

    fn download(&mut self, target: &mut [u8]) -> Result<()> {
        // The driver returns from a copy into pageable memory only when it is done.
        Ok(self.0.memcpy_dtoh(&self.1, target)?)
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }
}

/// Small copies are timed many at once.
fn calls_per_lap(bench: &Bench, bytes: usize) -> usize {
    (bench.scaled(64 * MIB) / bytes).clamp(1, 200)
}

/// Enters copies of `bytes` along `route`. Each takes new host memory, beyond any cache.
pub(super) fn enter<'a>(
    bench: &'a Bench,
    race: &mut Race<'a>,
    label: &str,
    (direction, bytes): (Direction, usize),
    mut route: impl Route + 'a,
) -> Result<()> {
    let is_lone = race.is_lone();
    let calls = if is_lone { 1 } else { calls_per_lap(bench, bytes) };
    let data = bench.data();
    if direction == Direction::Down {
        route.upload(&data[..bytes])?;
    }
    let amount = if race.unit() == Unit::Bytes { calls * bytes } else { calls };
    race.enter(label, move |lap| {
        let ranges: Vec<_> = (0..calls).map(|_| bench.next_range(bytes)).collect();
        let last = ranges[calls - 1].clone();
        if direction == Direction::Up {
            lap.time(amount, || ranges.into_iter().try_for_each(|at| route.upload(&data[at])))?;
            if lap.checks {
                let found = &mut bench.scratch()[..bytes];
                route.download(found)?;
                data::compare(found, &data[last])?;
            }
            return Ok(());
        }
        let mut scratch = bench.scratch();
        if lap.checks {
            data::spoil(&mut scratch[last.clone()]);
        }
        lap.time(amount, || {
            ranges.into_iter().try_for_each(|at| route.download(&mut scratch[at]))?;
            if is_lone { route.synchronize() } else { Ok(()) }
        })?;
        if lap.checks { data::compare(&scratch[last], &data[..bytes]) } else { Ok(()) }
    });
    Ok(())
}

pub(super) fn name((direction, bytes): (Direction, usize)) -> String {
    format!("{} {}", if direction == Direction::Up { "upload" } else { "download" }, size(bytes))
}

/// Measures one size, and returns the context that did it.
fn measure(
    bench: &Bench,
    copy: (Direction, usize),
    unit: Unit,
    targets: &[Target],
) -> Result<Context> {
    let (context, (direction, bytes)) = (bench.context()?, copy);
    let mut race = bench.race(name(copy), unit);
    enter(bench, &mut race, OURS, copy, Ours::new(&context, bytes)?)?;
    if let Some(cuda) = &bench.cuda {
        for (label, stream) in cuda.cudarc_settings()? {
            enter(bench, &mut race, label, copy, Cudarc::new(stream, bytes)?)?;
        }
        if unit == Unit::Bytes {
            race.enter("pinned", cuda.limit(direction, bytes, calls_per_lap(bench, bytes))?);
        }
    }
    let row = race.run().target(targets);
    bench.report(if bytes == bench.scaled(GIB) { row.target(&[Cpu(2.0, "cudarc")]) } else { row });
    Ok(context)
}

pub(super) fn upload(bench: &Bench) -> Result<()> {
    let measure = |bytes, targets: &[Target]| {
        measure(bench, (Direction::Up, bench.scaled(bytes)), Unit::Bytes, targets)
    };
    let context = measure(GIB, &[Percent(85.0, "pinned"), Times(7.0, "cudarc")])?;
    if bench.with_peers {
        bench.report(staging(bench, context)?);
    }
    measure(64 * MIB, &[Times(4.0, "cudarc")])?;
    measure(4 * MIB, &[Times(1.5, "cudarc")])?;
    Ok(())
}

/// What staging costs when nothing moves, on a context that has just made large copies.
fn staging(bench: &Bench, used: Context) -> Result<Row> {
    let (before, after) = (bench.context()?.stats().pinned_bytes, used.stats().pinned_bytes);
    let bound = bench.staging.limit.unwrap_or(STAGING_BOUND);
    std::thread::sleep(Duration::from_millis(50));
    let (cpu, start) = (host::cpu_time(), Instant::now());
    std::thread::sleep(Duration::from_millis(100));
    let idle = 100.0 * (host::cpu_time() - cpu).div_duration_f64(start.elapsed());
    Ok(Row::new("staging")
        .require(before == 0, format!("{} pinned at first", size(before)))
        .require(after <= bound, format!("{} after [{}]", size(after), size(bound)))
        .require(idle < 2.0, format!("idle process uses {idle:.1}% of a core [2]")))
}

pub(super) fn download(bench: &Bench) -> Result<()> {
    let targets = [Percent(80.0, "pinned"), Times(4.5, "cudarc")];
    for (bytes, targets) in [(GIB, &targets[..]), (64 * MIB, &[]), (4 * MIB, &[])] {
        measure(bench, (Direction::Down, bench.scaled(bytes)), Unit::Bytes, targets)?;
    }
    Ok(())
}

pub(super) fn small(bench: &Bench) -> Result<()> {
    let targets = [Within(10.0, "cudarc"), WithinMicros(3.0, "cudarc")];
    for direction in [Direction::Up, Direction::Down] {
        for bytes in [4 * KIB, 64 * KIB, 256 * KIB, MIB] {
            measure(bench, (direction, bytes), Unit::Calls, &targets)?;
        }
    }
    Ok(())
}

pub(super) fn to_vec(bench: &Bench) -> Result<()> {
    let data = &bench.data()[..bench.scaled(GIB)];
    let mut race = bench.race(format!("to_vec {}", size(data.len())), Unit::Bytes);
    let mut enter = |label: &str, to_vec: Box<dyn Fn() -> Result<Vec<u8>>>| {
        race.enter(label, move |lap| {
            let found = lap.time(data.len(), &to_vec)?;
            if lap.checks { data::compare(&found, data) } else { Ok(()) }
        });
    };
    let context = bench.context()?;
    let buffer = DeviceBuffer::from_slice(&context, data)?;
    context.stream().synchronize()?;
    enter(OURS, Box::new(move || Ok(buffer.to_vec()?)));
    if let Some(cuda) = &bench.cuda {
        for (label, stream) in cuda.cudarc_settings()? {
            let slice = stream.clone_htod(data)?;
            stream.synchronize()?;
            enter(label, Box::new(move || Ok(stream.clone_dtoh(&slice)?)));
        }
    }
    bench.report(race.run().target(&[Times(12.0, "cudarc")]));
    Ok(())
}
