//! Runs a model in a quarter of its size, and gets the same output as when all of it is resident.

mod toy_model;

use memlane::offload::{Layers, Parked};
use memlane::prelude::*;
use toy_model::{LAYER_BYTES, Pass};

const LAYERS: usize = 32;

fn main() -> memlane::Result<()> {
    let expected = run_resident(&Context::new()?)?;

    let ctx = Context::new()?;
    let kernel = toy_model::kernel(&ctx)?;
    // Only one layer is on the device at a time while the model is parked.
    let (mut parked, mut stored) = (Vec::new(), 0);
    for layer in 0..LAYERS {
        let weights = DeviceBuffer::from_slice(&ctx, &toy_model::weights(layer))?;
        let weights = Parked::new(&ctx, &weights)?;
        stored += weights.stored_bytes();
        parked.push([weights]);
    }

    let size = LAYERS * LAYER_BYTES;
    let mut layers = Layers::new(&ctx, parked, size / 4)?;
    for _ in 0..3 {
        let mut pass = Pass::new(ctx.stream(), &kernel)?;
        for index in 0..layers.len() {
            pass.apply(&layers.get(index)?[0])?;
        }
        assert_eq!(pass.result()?, expected);
    }

    let (peak, percent) = (ctx.stats().peak_bytes >> 20, 100 * stored / size);
    println!("a model of {} MiB ran in {peak} MiB of {}", size >> 20, ctx.device());
    println!("parked, it takes {percent}% of its size");
    Ok(())
}

fn run_resident(ctx: &Context) -> memlane::Result<Vec<f32>> {
    let kernel = toy_model::kernel(ctx)?;
    let upload = |layer| DeviceBuffer::from_slice(ctx, &toy_model::weights(layer));
    let model = (0..LAYERS).map(upload).collect::<memlane::Result<Vec<_>>>()?;
    let mut pass = Pass::new(ctx.stream(), &kernel)?;
    model.iter().try_for_each(|weights| pass.apply(weights))?;
    pass.result()
}
