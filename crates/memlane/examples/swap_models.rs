//! Two models take turns under a limit that holds only one. Each keeps its buffers and their addresses.

mod toy_model;

use memlane::offload::Group;
use memlane::prelude::*;
use toy_model::{LAYER_BYTES, Pass};

const LAYERS: usize = 24;
const LIMIT: usize = LAYERS * LAYER_BYTES * 3 / 2;

struct Model {
    group: Group,
    layers: Vec<DeviceBuffer<u16>>,
}

impl Model {
    fn load(ctx: &Context, seed: usize) -> memlane::Result<Self> {
        let group = Group::new(ctx)?;
        // Weights never change, so with a kept copy only the first sleep has anything to move.
        group.set_keep_host_copy(true);
        let upload = |layer| DeviceBuffer::from_slice(&group, &toy_model::weights(seed + layer));
        let layers = (0..LAYERS).map(upload).collect::<memlane::Result<_>>()?;
        Ok(Self { group, layers })
    }

    fn run(&self, ctx: &Context, kernel: &Kernel) -> memlane::Result<Vec<f32>> {
        let mut pass = Pass::new(ctx.stream(), kernel)?;
        self.layers.iter().try_for_each(|weights| pass.apply(weights))?;
        pass.result()
    }
}

fn main() -> memlane::Result<()> {
    let mut ctx = Context::new()?;
    if ctx.device().backend() == BackendKind::OpenCl {
        println!("OpenCL has no groups, so this runs on the CPU backend");
        ctx = Device::find("cpu")?.create_context()?;
    }
    ctx.set_memory_limit(LIMIT);
    let kernel = toy_model::kernel(&ctx)?;

    let mut models = Vec::new();
    for seed in [0, 1000] {
        let model = Model::load(&ctx, seed)?;
        let answer = model.run(&ctx, &kernel)?;
        model.group.sleep()?;
        models.push((model, answer));
    }

    for turn in 0..4 {
        let ((model, answer), (other, _)) = (&models[turn % 2], &models[1 - turn % 2]);
        model.group.wake()?;
        assert_eq!(&model.run(&ctx, &kernel)?, answer);
        // Neither mistake harms anything.
        assert_eq!(other.run(&ctx, &kernel).unwrap_err().kind(), ErrorKind::Asleep);
        assert_eq!(other.group.wake().unwrap_err().kind(), ErrorKind::OutOfMemory);
        model.group.sleep()?;
    }

    let (each, limit) = ((LAYERS * LAYER_BYTES) >> 20, LIMIT >> 20);
    println!("two models of {each} MiB took turns in {limit} MiB of {}", ctx.device());
    println!("their copies take {} MiB of the host's memory", ctx.stats().pinned_live_bytes >> 20);
    Ok(())
}
