//! Gathering every other 16 bytes of a device buffer into a dense one.

use anyhow::{Result, ensure};
use memlane::{DeviceBuffer, Pitch, Region};
use memlane_core::driver::Endpoint;
use rayon::prelude::*;

use crate::bench::{Bench, MIB};
use crate::lap::Lap;
use crate::row::Target::Times;
use crate::row::{OURS, Unit};

const WIDTH: usize = 16;
const PITCH: usize = 32;
/// Copies in a lap, so that waiting for the last is a small part of it.
const CALLS: usize = 4;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let data = &bench.data()[..bench.scaled(512 * MIB)];
    let (rows, bytes) = (data.len() / PITCH, data.len() / PITCH * WIDTH);
    let check = |lap: &Lap, read: &dyn Fn(&mut [u8]) -> Result<()>| {
        if lap.checks {
            let found = &mut bench.scratch()[..bytes];
            read(found)?;
            let pairs = found.par_chunks(WIDTH).zip(data.par_chunks(PITCH));
            ensure!(pairs.all(|(found, row)| found == &row[..WIDTH]), "wrong bytes");
        }
        Ok(())
    };

    let context = bench.context()?;
    let (stream, source) = (context.stream(), DeviceBuffer::from_slice(&context, data)?);
    let mut target = DeviceBuffer::<u8>::try_zeros(&context, bytes)?;
    stream.synchronize()?;
    let mut race = bench.race("strided, 16-byte rows", Unit::Bytes);
    race.enter(OURS, |lap| {
        lap.time(CALLS * bytes, || {
            for _ in 0..CALLS {
                let region = Region::new([WIDTH, rows, 1]).source(Pitch::rows(PITCH));
                stream.copy_region(&source, &mut target, region)?;
            }
            Ok(stream.synchronize()?)
        })?;
        check(lap, &|found| Ok(stream.download(&target, found)?))
    });
    if let Some(cuda) = &bench.cuda {
        for (label, dense) in [("cuMemcpy2D", false), ("dense", true)] {
            let (source, target) = (cuda.block(data)?, cuda.empty_block(bytes)?);
            race.enter(label, move |lap| {
                let (from, to) = (source.address(), target.address());
                let sides =
                    (Endpoint::linear(to, WIDTH, rows), Endpoint::linear(from, PITCH, rows));
                // SAFETY: both blocks hold `rows` rows of their pitch.
                lap.time(CALLS * bytes, || unsafe {
                    for _ in 0..CALLS {
                        match dense {
                            true => cuda.driver.copy_async(to, from, bytes, cuda.stream),
                            false => cuda.driver.copy_2d_async(
                                sides.0,
                                sides.1,
                                [WIDTH, rows],
                                cuda.stream,
                            ),
                        }?;
                    }
                    cuda.synchronize()
                })?;
                if dense { Ok(()) } else { check(lap, &|found| target.read(found)) }
            });
        }
    }
    bench.report(race.run().target(&[Times(5.0, "cuMemcpy2D")]));
    Ok(())
}
