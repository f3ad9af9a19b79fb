//! A kernel's first pass over managed memory that the host has just written. The prefetch is timed too.

use std::cell::RefCell;

use anyhow::Result;
use memlane::{DeviceBuffer, DeviceMemory, Grid};

use crate::bench::{Bench, MIB};
use crate::kernels;
use crate::lap::Lap;
use crate::row::Target::Times;
use crate::row::{OURS, Unit};
use crate::table::size;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (context, bytes) = (bench.context()?, bench.scaled(32 * MIB));
    let (stream, kernel, count) = (context.stream(), kernels::scramble(&context)?, bytes / 4);
    let input = DeviceMemory::<u32>::try_zeros(stream, count)?;
    let buffers = RefCell::new((input, DeviceBuffer::<u32>::try_zeros(stream, count)?));
    let pass = |lap: &mut Lap, prefetches: bool| {
        let (input, output) = &mut *buffers.borrow_mut();
        let values = bytemuck::cast_slice(&bench.data()[bench.next_range(bytes)]);
        input.copy_from_slice(values);
        lap.time(1, || {
            if prefetches {
                input.prefetch(stream, .., bench.device.location())?;
            }
            let arguments = (&*input, &mut *output, count as u32, 1_u32);
            // SAFETY: both buffers have `count` values.
            unsafe { stream.launch(&kernel, Grid::linear(count), arguments) }?;
            Ok(stream.synchronize()?)
        })?;
        if lap.checks { kernels::check_scrambled(values, &output.to_vec()?) } else { Ok(()) }
    };
    let mut race = bench.race(format!("prefetch {}, kernel", size(bytes)), Unit::Calls).at_most(7);
    race.enter(OURS, |lap| pass(lap, true));
    race.enter("no prefetch", |lap| pass(lap, false));
    // Other backends have no page faults to save.
    let targets: &[_] = if bench.cuda.is_some() { &[Times(4.0, "no prefetch")] } else { &[] };
    bench.report(race.run().target(targets));
    Ok(())
}
