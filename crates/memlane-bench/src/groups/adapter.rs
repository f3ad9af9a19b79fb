//! A cudarc program with one line changed: its own slice and stream, and memlane's copy.

#![forbid(unsafe_code)]

use anyhow::Result;

use super::slices::{self, Cudarc, Route};
use crate::bench::{Bench, GIB, KIB, MIB};
use crate::data;
use crate::peers::{Cuda, Direction};
use crate::row::Target::{Times, WithinMicros};
use crate::row::{OURS, Row, Unit, Verdict};

struct Adapted(Cudarc);

impl Route for Adapted {
    fn upload(&mut self, source: &[u8]) -> Result<()> {
        let Cudarc(stream, slice) = &mut self.0;
        memlane_cudarc::upload(stream, source, slice)?;
        Ok(stream.synchronize()?)
    }

    fn download(&mut self, target: &mut [u8]) -> Result<()> {
        let Cudarc(stream, slice) = &self.0;
        Ok(memlane_cudarc::download(stream, slice, target)?)
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let Some(cuda) = &bench.cuda else {
        bench.report(Row::new("adapter").note("cudarc is not in use").rank(Verdict::Unjudged));
        return Ok(());
    };
    let bytes = bench.scaled(GIB);
    for (direction, targets) in
        [(Direction::Up, &[Times(5.0, "cudarc")][..]), (Direction::Down, &[])]
    {
        let copy = (direction, bytes);
        let mut race =
            bench.race(format!("adapter {}", slices::name(copy)), Unit::Bytes).at_most(7);
        let as_it_comes = Cudarc::new(cuda.cudarc(true)?.default_stream(), bytes)?;
        slices::enter(bench, &mut race, OURS, copy, Adapted(as_it_comes))?;
        for (label, stream) in cuda.cudarc_settings()? {
            slices::enter(bench, &mut race, label, copy, Cudarc::new(stream, bytes)?)?;
        }
        bench.report(race.run().target(targets));
    }
    for direction in [Direction::Up, Direction::Down] {
        for bytes in [4, 64 * KIB, 320 * KIB, MIB, 2 * MIB] {
            bench.report(back_to_back(bench, cuda, (direction, bytes))?);
        }
    }
    memlane_cudarc::release();
    Ok(())
}

/// Short calls with no wait between them, on the stream where cudarc's are cheapest.
fn back_to_back(bench: &Bench, cuda: &Cuda, copy: (Direction, usize)) -> Result<Row> {
    let (direction, bytes) = copy;
    let calls = (bench.scaled(32 * MIB) / bytes).clamp(1, 1000);
    let source = &bench.data()[..bytes];
    let mut race = bench.race(format!("adapter {}, back to back", slices::name(copy)), Unit::Calls);
    for (label, is_ours) in [(OURS, true), ("cudarc untracked", false)] {
        let Cudarc(stream, mut slice) = Cudarc::new(cuda.cudarc(false)?.new_stream()?, bytes)?;
        if direction == Direction::Down {
            stream.memcpy_htod(source, &mut slice)?;
        }
        race.enter(label, move |lap| {
            let mut found = vec![0; bytes];
            data::spoil(&mut found);
            lap.time(calls, || {
                for _ in 0..calls {
                    match (direction, is_ours) {
                        (Direction::Up, true) => {
                            memlane_cudarc::upload(&stream, source, &mut slice)?
                        }
                        (Direction::Up, false) => stream.memcpy_htod(source, &mut slice)?,
                        (_, true) => memlane_cudarc::download(&stream, &slice, &mut found)?,
                        (_, false) => stream.memcpy_dtoh(&slice, &mut found)?,
                    }
                }
                Ok(stream.synchronize()?)
            })?;
            if direction == Direction::Up {
                stream.memcpy_dtoh(&slice, &mut found)?;
            }
            data::compare(&found, source)
        });
    }
    Ok(race.run().target(&[Times(0.85, "cudarc"), WithinMicros(1.0, "cudarc")]))
}
