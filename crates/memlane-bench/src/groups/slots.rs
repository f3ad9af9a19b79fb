//! Transfers that should need no staging slots, and transfers after the slots have been put to other use.

use anyhow::Result;
use memlane::{DeviceBuffer, PageLockedMemory};

use super::slices::{self, Cudarc, Ours, Route};
use super::working_host::PAUSE;
use crate::bench::{Bench, GIB, KIB, MIB};
use crate::data;
use crate::peers::Direction::{self, Down, Up};
use crate::race::Race;
use crate::row::Target::{Cpu, Percent, Times};
use crate::row::{OURS, Unit};
use crate::table::size;

const STAGING_LIMIT: usize = 128 * MIB;

/// Enters `calls` copies a lap, each with the next part of a block of pinned memory.
fn enter_pinned<'a>(
    bench: &'a Bench,
    race: &mut Race<'a>,
    label: &str,
    (direction, bytes, calls): (Direction, usize, usize),
    mut route: impl Route + 'a,
) -> Result<()> {
    let data = &bench.data()[..bench.scaled(256 * MIB).max(bytes)];
    let (mut pinned, mut turn) = (PageLockedMemory::from_slice(&bench.context()?, data)?, 0);
    route.upload(&data[..bytes])?;
    race.enter(label, move |lap| {
        let (pinned, mut at) = (&mut pinned[..], 0..0);
        lap.time(calls, || {
            (0..calls).try_for_each(|_| {
                turn = (turn + 1) % (pinned.len() / bytes);
                at = turn * bytes..(turn + 1) * bytes;
                let part = &mut pinned[at.clone()];
                match direction {
                    Up => route.upload(part),
                    // The driver does not wait for a download into pinned memory.
                    Down => route.download(part).and_then(|()| route.synchronize()),
                }
            })
        })?;
        if lap.checks {
            let found = &mut bench.scratch()[..bytes];
            route.download(found)?;
            data::compare(found, &pinned[at])?;
        }
        Ok(())
    });
    Ok(())
}

pub(super) fn pinned_slices(bench: &Bench) -> Result<()> {
    // A lone call is too short for some systems' clocks of CPU time, so that is taken from runs.
    for (bytes, is_lone) in [(MIB, true), (MIB, false), (bench.scaled(64 * MIB), false)] {
        for direction in [Up, Down] {
            let name = format!(
                "{}pinned {}",
                if is_lone { "lone " } else { "" },
                slices::name((direction, bytes))
            );
            let mut race = bench.race(name, Unit::Calls);
            if is_lone {
                race = race.lone(PAUSE, 16.0);
            }
            let copies = (
                direction,
                bytes,
                if is_lone { 1 } else { bench.scaled(512 * MIB) / bytes }.max(1),
            );
            enter_pinned(bench, &mut race, OURS, copies, Ours::new(&bench.context()?, bytes)?)?;
            if let Some(cuda) = &bench.cuda {
                let route = Cudarc::new(cuda.cudarc(false)?.new_stream()?, bytes)?;
                enter_pinned(bench, &mut race, "cudarc", copies, route)?;
            }
            let row = race.run().target(&[Times(0.9, "cudarc")]);
            bench.report(if is_lone { row } else { row.target(&[Cpu(1.5, "cudarc")]) });
        }
    }
    Ok(())
}

/// A long upload on a context whose slots were all taken by small ones, beside a fresh context's.
pub(super) fn after_burst(bench: &Bench) -> Result<()> {
    const STREAMS: usize = 10;
    let (context, copy) = (bench.context()?, (Up, bench.scaled(GIB)));
    let mut streams = Vec::new();
    // Every stream is held up by reading this, which a long row of fills writes first.
    let mut late = DeviceBuffer::<u8>::try_zeros(&context, copy.1)?;
    for _ in 0..STREAMS {
        let stream = context.create_stream()?;
        streams.push((DeviceBuffer::<u8>::try_zeros(&stream, 64 * KIB)?, stream));
    }
    for turn in 0..bench.scaled(900) {
        context.stream().fill(&mut late, turn as u8)?;
    }
    for (buffer, stream) in &mut streams {
        stream.copy(&late.view(..64 * KIB), buffer)?;
        for _ in 0..2000 / STREAMS {
            stream.upload(&bench.data()[bench.next_range(64 * KIB)], buffer)?;
        }
    }
    let burst = context.stats().staging_bytes;
    streams.iter().try_for_each(|(_, stream)| stream.synchronize())?;
    drop(late);

    let mut race = bench.race(format!("after burst {}", size(copy.1)), Unit::Bytes);
    slices::enter(bench, &mut race, OURS, copy, Ours::new(&context, copy.1)?)?;
    slices::enter(bench, &mut race, "fresh", copy, Ours::new(&bench.context()?, copy.1)?)?;
    let row = race.run().target(&[Percent(90.0, "fresh")]);
    let (held, limit) =
        (context.stats().staging_bytes, bench.staging.limit.unwrap_or(STAGING_LIMIT));
    let text = format!("{} in the burst, {} after [{}]", size(burst), size(held), size(limit));
    bench.report(row.require(held.max(burst) <= limit, text));
    Ok(())
}
