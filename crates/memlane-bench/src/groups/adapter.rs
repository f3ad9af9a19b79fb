//! A cudarc program with one line changed: its own slice and stream, and memlane's copy.

#![forbid(unsafe_code)]

use anyhow::Result;

use super::slices::{self, Cudarc, Route};
use crate::bench::{Bench, GIB};
use crate::peers::Direction;
use crate::row::Target::Times;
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
    memlane_cudarc::release();
    Ok(())
}
