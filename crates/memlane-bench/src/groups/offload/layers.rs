//! A model that streams through a quarter of its size, beside computing alone and restoring alone.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::Result;
use memlane::offload::{Layers, Parked};
use memlane::{DeviceBuffer, Grid, Kernel, Stream, View};

use super::weights::Weights;
use super::{check, repeated, scaled, skip};
use crate::bench::{Bench, MIB};
use crate::kernels;
use crate::row::Target::Within;
use crate::row::{OURS, Unit};

const LAYERS: usize = 32;
/// In each layer.
const TENSORS: usize = 4;
/// In each lap, so that the layers which arrived before it began count for little.
const PASSES: usize = 3;
/// The rounds of the kernel by which its speed is found.
const TRIAL_ROUNDS: u32 = 256;

/// Runs the kernel over a layer's tensors.
struct Compute<'a> {
    stream: &'a Stream,
    kernel: Kernel,
    output: RefCell<DeviceBuffer<u32>>,
}

impl Compute<'_> {
    /// With no `rounds` it reads one word of each tensor, which still waits for all of that tensor.
    fn layer(&self, tensors: &[View<'_, u8>], rounds: u32) -> Result<()> {
        let output = &mut *self.output.borrow_mut();
        for tensor in tensors {
            let input = tensor.view(..).cast::<u32>()?;
            let count = if rounds == 0 { 1 } else { input.len() };
            let arguments = (&input, &mut *output, count as u32, rounds);
            // SAFETY: the kernel keeps within `count`, which both buffers hold.
            unsafe { self.stream.launch(&self.kernel, Grid::linear(count), arguments) }?;
        }
        Ok(())
    }
}

pub(in crate::groups) fn run(bench: &Bench) -> Result<()> {
    let (context, weights, each) =
        (bench.context()?, Weights::new(bench)?, scaled(bench, 16 * MIB));
    let (stream, bytes) = (context.stream(), LAYERS * TENSORS * each);
    let sample = DeviceBuffer::from_slice(stream, &weights.bf16)?;
    let tensors = (0..LAYERS * TENSORS).map(|tensor| repeated(stream, &sample, skip(tensor), each));
    let model = tensors.collect::<Result<Vec<_>>>()?;
    let park =
        |layer: &[DeviceBuffer<u8>]| layer.iter().map(|it| Parked::new(stream, it)).collect();
    let parked: memlane::Result<Vec<Vec<_>>> = model.chunks(TENSORS).map(park).collect();
    let layers = RefCell::new(Layers::new(stream, parked?, bytes / 4)?);

    let output = RefCell::new(DeviceBuffer::try_zeros(stream, each / 4)?);
    let compute = Compute { stream, kernel: kernels::scramble(&context)?, output };
    let views: Vec<_> = model.iter().map(|tensor| tensor.view(..)).collect();
    let resident = |rounds| -> Result<()> {
        for layer in (0..PASSES).flat_map(|_| views.chunks(TENSORS)) {
            compute.layer(layer, rounds)?;
        }
        Ok(stream.synchronize()?)
    };
    let streamed = |rounds| -> Result<()> {
        for index in (0..PASSES).flat_map(|_| 0..LAYERS) {
            compute.layer(&layers.borrow_mut().get(index)?, rounds)?;
        }
        Ok(stream.synchronize()?)
    };
    let seconds = |work: &dyn Fn() -> Result<()>| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    };
    streamed(0)?;
    // The rounds that take as long as restoring does.
    let even = match bench.device.is_gpu() {
        true => {
            seconds(&|| streamed(0))? / seconds(&|| resident(TRIAL_ROUNDS))?
                * f64::from(TRIAL_ROUNDS)
        }
        false => 2.0,
    };

    for (name, share) in [("light", 0.5), ("even", 1.0), ("heavy", 2.0)] {
        let rounds = ((even * share) as u32).max(1);
        let mut race = bench.race(format!("layers, {name} compute"), Unit::Bytes).at_most(3);
        race.enter(OURS, |lap| {
            lap.time(PASSES * bytes, || streamed(rounds))?;
            for index in (0..LAYERS).filter(|_| lap.checks) {
                for (place, tensor) in layers.borrow_mut().get(index)?.into_iter().enumerate() {
                    check(bench, stream, tensor, &weights.bf16, skip(index * TENSORS + place))?;
                }
            }
            Ok(())
        });
        race.enter("computing", |lap| lap.time(PASSES * bytes, || resident(rounds)));
        race.enter("restoring", |lap| lap.time(PASSES * bytes, || streamed(0)));
        let row = race.run();
        let time = |name| row.best(name).map(|figure| figure.median);
        let longer = if time("computing") > time("restoring") { "computing" } else { "restoring" };
        bench.report(row.target(&[Within(15.0, longer)]));
    }
    Ok(())
}
