//! The largest slices again, through OpenCL.

#![forbid(unsafe_code)]

use anyhow::Result;
use memlane::{BackendKind, Device};

use super::slices::{self, Ours, Route};
use crate::bench::{Bench, GIB};
use crate::peers::{Direction, OpenCl};
use crate::row::Target::Percent;
use crate::row::{OURS, Row, Unit, Verdict};

impl Route for &OpenCl {
    fn upload(&mut self, source: &[u8]) -> Result<()> {
        self.write(source)
    }

    fn download(&mut self, target: &mut [u8]) -> Result<()> {
        self.read(target)
    }
}

/// The chosen device as OpenCL sees it, or else one of its sort.
fn counterpart(chosen: &Device) -> Option<Device> {
    if chosen.backend() == BackendKind::OpenCl {
        return Some(chosen.clone());
    }
    let devices = BackendKind::OpenCl.devices().ok()?.into_iter();
    let alike = devices.filter(|device| device.is_gpu() == chosen.is_gpu());
    alike.min_by_key(|device| device.name() != chosen.name())
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let Some(device) = counterpart(&bench.device) else {
        bench.report(Row::new("opencl").note("no such OpenCL device").rank(Verdict::Unjudged));
        return Ok(());
    };
    let bytes = bench.scaled(GIB);
    let raw = bench.with_peers.then(|| OpenCl::open(device.name(), &bench.data()[..bytes]));
    let raw = raw.transpose()?;
    for direction in [Direction::Up, Direction::Down] {
        let copy = (direction, bytes);
        let mut race = bench.race(format!("opencl {}", slices::name(copy)), Unit::Bytes);
        slices::enter(
            bench,
            &mut race,
            OURS,
            copy,
            Ours::new(&bench.context_on(&device)?, bytes)?,
        )?;
        if let Some(raw) = &raw {
            slices::enter(bench, &mut race, "plain", copy, raw)?;
            race.enter("mapped", move |lap| lap.time(bytes, || raw.copy_mapped(direction)));
        }
        if bench.cuda.is_some() {
            slices::enter(
                bench,
                &mut race,
                "our CUDA",
                copy,
                Ours::new(&bench.context()?, bytes)?,
            )?;
        }
        bench.report(race.run().target(&[Percent(70.0, "mapped"), Percent(90.0, "our CUDA")]));
    }
    Ok(())
}
