//! A long-lived pool: near its limit, past its cache limit, and with the host ahead of the device.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memlane::{BackendKind, DeviceBuffer, Grid, Kernel, Stream};

use super::allocation::{Allocator, TUNED, Tuned};
use crate::bench::{Bench, GIB, MIB};
use crate::kernels;
use crate::peers::DriverPool;
use crate::row::{OURS, Row, Unit};
use crate::table::size;

const TRACE_LIMIT: usize = GIB;
const REQUESTS: usize = 20_000;

pub(super) fn run(bench: &Bench) -> Result<()> {
    if bench.device.backend() == BackendKind::OpenCl {
        bench.report(Row::new("the pool's pages").note("OpenCL has no virtual memory"));
        return Ok(());
    }
    repeated_step(bench)?;
    drop_beside_work(bench)?;
    growing_copy(bench)?;
    for (percent, streams) in [(70, 1), (70, 16), (85, 1), (85, 16)] {
        serving(bench, percent, streams)?;
    }
    Ok(())
}

/// Requests of 256 KiB to 64 MiB on random streams. Before each, random buffers are dropped until
/// it fits `percent` of the limit. Returns how many failed.
fn trace<A: Allocator>(streams: &[A], requests: usize, percent: usize) -> Result<usize> {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut live, mut held, mut failed) = (Vec::<(A::Block, usize)>::new(), 0, 0);
    for _ in 0..requests {
        let bytes = (1 << random.usize(..8)) * (64 + random.usize(..64)) * 4096;
        while held + bytes > TRACE_LIMIT / 100 * percent {
            held -= live.swap_remove(random.usize(..live.len())).1;
        }
        match streams[random.usize(..streams.len())].allocate(bytes) {
            Ok(block) => {
                live.push((block, bytes));
                held += bytes;
            }
            Err(_) => failed += 1,
        }
    }
    drop(live);
    streams.iter().try_for_each(Allocator::synchronize).map(|()| failed)
}

fn serving(bench: &Bench, percent: usize, streams: usize) -> Result<()> {
    let requests = bench.scaled(REQUESTS);
    let (failed, mappings, peer_failed) = (Cell::new(0), Cell::new(0), Cell::new(None));
    let name = format!("serving trace at {percent}%, streams: {streams}");
    let mut race = bench.race(name, Unit::Calls).at_most(1);
    race.enter(OURS, |lap| {
        let context = bench.context()?;
        context.set_memory_limit(TRACE_LIMIT);
        let streams =
            (0..streams).map(|_| context.create_stream()).collect::<Result<Vec<_>, _>>()?;
        failed.set(lap.time(1, || trace(&streams, requests, percent))?.max(failed.get()));
        mappings.set(context.stats().driver_allocations);
        Ok(())
    });
    if let Some(cuda) = &bench.cuda {
        race.enter(TUNED, |lap| {
            let (pool, owner) = (DriverPool::with_limit(cuda, TRACE_LIMIT)?, cuda.cudarc(false)?);
            let streams = (0..streams).map(|_| Ok(Tuned(&pool, owner.new_stream()?)));
            let streams = streams.collect::<Result<Vec<_>>>()?;
            peer_failed.set(Some(lap.time(1, || trace(&streams, requests, percent))?));
            Ok(())
        });
    }
    let row = race.run();
    let mut row = row
        .require(failed.get() == 0, format!("{} of {requests} failed [0]", failed.get()))
        .note(format!("{} driver allocations", mappings.get()));
    if let Some(failed) = peer_failed.get() {
        row = row.note(format!("{TUNED}: {failed} failed"));
    }
    bench.report(row);
    Ok(())
}

/// A step that takes a quarter of the device in 25 buffers, and drops them.
fn repeated_step(bench: &Bench) -> Result<()> {
    let (context, each) = (bench.context()?, bench.scaled(bench.device.total_memory()) / 100);
    let mut calls = Vec::new();
    let mut race = bench.race(format!("take and drop {}", size(25 * each)), Unit::Calls);
    race.enter(OURS, |lap| {
        let before = context.stats();
        lap.time(1, || {
            drop((0..25).map(|_| context.stream().allocate(each)).collect::<Result<Vec<_>>>()?);
            Ok(context.stream().synchronize()?)
        })?;
        let after = context.stats();
        let gave_back = after.reserved_bytes < before.reserved_bytes;
        calls.push(after.driver_allocations - before.driver_allocations + usize::from(gave_back));
        Ok(())
    });
    let (row, stopped) = (race.run(), Instant::now());
    let later: usize = calls.iter().skip(3).sum();
    while context.stats().cached_bytes > context.cache_limit() {
        ensure!(stopped.elapsed() < Duration::from_secs(10), "the memory was never given back");
        std::thread::sleep(Duration::from_millis(10));
    }
    bench.report(
        row.require(later == 0, format!("{later} driver calls from the fourth step on [0]"))
            .note(format!("given back after {:.1} s idle", stopped.elapsed().as_secs_f64())),
    );
    Ok(())
}

/// Keeps a stream busy for about `time`, with one thread of the `scramble` kernel.
fn occupy(kernel: &Kernel, stream: &Stream, time: Duration) -> Result<()> {
    const TRIAL: u32 = 1 << 20;
    let (input, mut output) =
        (DeviceBuffer::<u32>::zeros(stream, 1), DeviceBuffer::<u32>::zeros(stream, 1));
    // SAFETY: the kernel reads and writes one element.
    let mut launch = |rounds: u32| unsafe {
        stream.launch(kernel, Grid::linear(1), (&input, &mut output, 1_u32, rounds))
    };
    launch(1).and_then(|()| stream.synchronize())?;
    let start = Instant::now();
    launch(TRIAL).and_then(|()| stream.synchronize())?;
    Ok(launch((f64::from(TRIAL) * time.div_duration_f64(start.elapsed())) as u32)?)
}

fn drop_beside_work(bench: &Bench) -> Result<()> {
    let bytes = bench.scaled((17 * GIB).min(bench.device.total_memory() / 2));
    let waited = Cell::new(false);
    let mut race =
        bench.race(format!("drop {} beside other work", size(bytes)), Unit::Calls).at_most(2);
    race.enter(OURS, |lap| {
        let context = bench.context()?;
        let (buffer, other) = (context.stream().allocate(bytes)?, context.create_stream()?);
        let kernel = kernels::scramble(&context)?;
        occupy(&kernel, &other, Duration::from_millis(380))?;
        let work = other.record()?;
        lap.time(1, || {
            drop(buffer);
            Ok(())
        })?;
        waited.set(waited.get() || work.is_complete()?);
        Ok(other.synchronize()?)
    });
    let row = race.run();
    bench.report(
        row.require(!waited.get(), if waited.get() { "it waited" } else { "it did not wait" }),
    );
    Ok(())
}

/// Copies a buffer into one that is 4 MiB longer, again and again, and never waits.
fn growing_copy(bench: &Bench) -> Result<()> {
    let (end, most, peak) = (bench.scaled(GIB), Cell::new(0), Cell::new(0));
    let mut race = bench.race(format!("grow to {} by copying", size(end)), Unit::Calls).at_most(2);
    race.enter(OURS, |lap| {
        let context = bench.context()?;
        let (stream, mut buffer) =
            (context.stream(), DeviceBuffer::from_slice(&context, &[7_u8; 8])?);
        lap.time(1, || {
            for len in (4 * MIB..=end).step_by(4 * MIB) {
                let mut longer = stream.allocate(len)?;
                most.set(most.get().max(context.stats().reserved_bytes));
                stream.copy(&buffer, &mut longer.view_mut(..buffer.len()))?;
                buffer = longer;
            }
            Ok(stream.synchronize()?)
        })?;
        ensure!(buffer.view(..8).to_vec()? == [7; 8], "the first bytes were lost");
        peak.set(context.stats().peak_bytes);
        Ok(())
    });
    let row = race.run();
    let bound = peak.get() / 10 * 16 + 64 * MIB;
    bench.report(
        row.require(
            most.get() <= bound,
            format!("reserved {} [{}]", size(most.get()), size(bound)),
        )
        .note(format!("peak live {}", size(peak.get()))),
    );
    Ok(())
}
