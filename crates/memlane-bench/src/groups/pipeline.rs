//! Streaming data up, through a kernel and down again. Rates count one direction.

use anyhow::Result;
use memlane::{
    ChunkSink, ChunkSource, Context, DeviceBuffer, Grid, Kernel, PageLockedMemory, Pipeline,
};

use crate::bench::{Bench, GIB};
use crate::peers::Cuda;
use crate::race::Race;
use crate::row::Target::Percent;
use crate::row::{OURS, Unit};
use crate::table::size;
use crate::{data, kernels};

struct Scrambler(Context, Kernel);

impl Scrambler {
    fn new(bench: &Bench) -> Result<Self> {
        let context = bench.context()?;
        Ok(Self(context.clone(), kernels::scramble(&context)?))
    }

    fn run(&self, source: ChunkSource<'_, u32>, sink: ChunkSink<'_, u32>) -> Result<u64> {
        Ok(Pipeline::new(&self.0).run(source, sink, |stream, input| {
            let count = input.len();
            // SAFETY: both buffers have `count` values, and the kernel writes all of the output.
            unsafe {
                let mut output = DeviceBuffer::<u32>::uninit(stream, count)?;
                let arguments = (&input, &mut output, count as u32, 1_u32);
                stream.launch(&self.1, Grid::linear(count), arguments)?;
                Ok(output)
            }
        })?)
    }
}

/// Enters the link's limit: one whole copy each way at once, with no kernel.
fn enter_limit<'a>(race: &mut Race<'a>, cuda: &'a Cuda) -> Result<()> {
    let bytes = cuda.pinned()?.len() / 2;
    let (target, source) = (cuda.empty_block(bytes)?, cuda.block(&cuda.pinned()?[bytes..])?);
    let other = cuda.driver.stream_create()?;
    race.enter("both ways", move |lap| {
        let mut pinned = cuda.pinned()?;
        let (up, down) = pinned.split_at_mut(bytes);
        // SAFETY: each side holds `bytes`, and stays borrowed until its copy has ended.
        lap.time(bytes, || unsafe {
            cuda.driver.upload_async(target.address(), up.as_ptr(), bytes, cuda.stream)?;
            cuda.driver.download_async(down.as_mut_ptr(), source.address(), bytes, other)?;
            cuda.driver.stream_synchronize(other)?;
            cuda.synchronize()
        })
    });
    Ok(())
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let bytes = bench.scaled(GIB);
    let values: &[u32] = bytemuck::cast_slice(&bench.data()[..bytes]);
    let mut race = bench.race(format!("pipeline {}, pinned", size(bytes)), Unit::Bytes);

    let scrambler = Scrambler::new(bench)?;
    let pinned = || PageLockedMemory::<u32>::try_zeros(&scrambler.0, values.len());
    let (mut input, mut output) = (pinned()?, pinned()?);
    data::copy(bytemuck::cast_slice(values), bytemuck::cast_slice_mut(&mut input));
    race.enter(OURS, move |lap| {
        if lap.checks {
            data::spoil(bytemuck::cast_slice_mut(&mut output));
        }
        lap.time(bytes, || {
            scrambler.run(ChunkSource::memory(&input), ChunkSink::memory(&mut output))
        })?;
        if lap.checks { kernels::check_scrambled(values, &output) } else { Ok(()) }
    });

    let scrambler = Scrambler::new(bench)?;
    race.enter("ours on plain slices", move |lap| {
        let output = &mut bench.scratch()[..bytes];
        if lap.checks {
            data::spoil(output);
        }
        let output = bytemuck::cast_slice_mut(output);
        lap.time(bytes, || scrambler.run(ChunkSource::slice(values), ChunkSink::slice(output)))?;
        if lap.checks { kernels::check_scrambled(values, output) } else { Ok(()) }
    });

    if let Some(cuda) = &bench.cuda {
        enter_limit(&mut race, cuda)?;
    }
    bench.report(race.run().target(&[Percent(85.0, "both ways")]));
    Ok(())
}
