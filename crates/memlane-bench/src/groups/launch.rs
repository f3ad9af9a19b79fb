//! Launching a kernel so small that only the launch takes time.

use std::ffi::c_void;

use anyhow::{Result, ensure};
use cudarc::driver::{self, PushKernelArg};
use cudarc::nvrtc::Ptx;
use memlane::{Context, DeviceBuffer, Grid, Kernel};
use memlane_core::driver::{DevicePtr, Function, LaunchConfig};

use crate::bench::Bench;
use crate::kernels;
use crate::lap::Lap;
use crate::peers::{Block, Cuda};
use crate::race::Race;
use crate::row::Target::Within;
use crate::row::{OURS, Unit};

/// One block of threads.
pub(super) const COUNT: u32 = 256;

/// What `accumulate` adds up, and how often it has been launched.
pub(super) struct Tally {
    a: Vec<u32>,
    b: Vec<u32>,
    pub(super) launches: usize,
}

impl Tally {
    fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = || (0..COUNT).map(|_| random.u32(..)).collect();
        Self { a: values(), b: values(), launches: 0 }
    }

    fn check(&self, sums: &[u32]) -> Result<()> {
        let sum = |(a, b): (&u32, &u32)| a.wrapping_add(*b).wrapping_mul(self.launches as u32);
        ensure!(self.a.iter().zip(&self.b).map(sum).eq(sums.iter().copied()), "wrong sums");
        Ok(())
    }
}

/// The kernel and its buffers, through memlane.
pub(super) struct Ours {
    pub(super) context: Context,
    pub(super) kernel: Kernel,
    pub(super) a: DeviceBuffer<u32>,
    pub(super) b: DeviceBuffer<u32>,
    pub(super) sums: DeviceBuffer<u32>,
    pub(super) tally: Tally,
}

impl Ours {
    pub(super) fn new(bench: &Bench) -> Result<Self> {
        let (context, tally) = (bench.context()?, Tally::new());
        Ok(Self {
            kernel: kernels::accumulate(&context)?,
            a: DeviceBuffer::from_slice(&context, &tally.a)?,
            b: DeviceBuffer::from_slice(&context, &tally.b)?,
            sums: DeviceBuffer::try_zeros(&context, COUNT as usize)?,
            context,
            tally,
        })
    }

    /// Times `launches`, which count as `amount`.
    pub(super) fn lap(&mut self, lap: &mut Lap, launches: usize, amount: usize) -> Result<()> {
        let (stream, grid) = (self.context.stream(), Grid::linear(COUNT as usize));
        lap.time(amount, || {
            for _ in 0..launches {
                let arguments = (&self.a, &self.b, &mut self.sums, COUNT);
                // SAFETY: each buffer has `COUNT` values.
                unsafe { stream.launch(&self.kernel, grid, arguments) }?;
            }
            Ok(stream.synchronize()?)
        })?;
        self.check(launches)
    }

    /// Checks the sums after `launches` more.
    pub(super) fn check(&mut self, launches: usize) -> Result<()> {
        self.tally.launches += launches;
        self.tally.check(&self.sums.to_vec()?)
    }
}

/// The kernel and its buffers, through the raw driver.
pub(super) struct Raw<'a> {
    cuda: &'a Cuda,
    function: Function,
    blocks: [Block<'a>; 3],
    tally: Tally,
}

impl<'a> Raw<'a> {
    pub(super) fn new(cuda: &'a Cuda) -> Result<Self> {
        let tally = Tally::new();
        let block = |values: &[u32]| cuda.block(bytemuck::cast_slice(values));
        let blocks = [block(&tally.a)?, block(&tally.b)?, block(&[0; COUNT as usize])?];
        Ok(Self { cuda, function: cuda.function("accumulate")?, blocks, tally })
    }

    pub(super) fn enqueue(&self, launches: usize) -> Result<()> {
        let config = LaunchConfig { grid: [1; 3], block: [COUNT, 1, 1], shared_bytes: 0 };
        let (mut addresses, mut count) = (self.blocks.each_ref().map(Block::address), COUNT);
        let [a, b, sums] = addresses.each_mut().map(|at| (at as *mut DevicePtr).cast::<c_void>());
        let arguments = [a, b, sums, (&raw mut count).cast()];
        for _ in 0..launches {
            // SAFETY: the arguments match the kernel, and each block has `COUNT` values.
            unsafe {
                self.cuda.driver.launch(self.function, config, &arguments, self.cuda.stream)
            }?;
        }
        Ok(())
    }

    /// Checks the sums after `launches` more.
    pub(super) fn check(&mut self, launches: usize) -> Result<()> {
        let mut sums = [0_u32; COUNT as usize];
        self.blocks[2].read(bytemuck::cast_slice_mut(&mut sums))?;
        self.tally.launches += launches;
        self.tally.check(&sums)
    }
}

fn enter_cudarc(race: &mut Race<'_>, cuda: &Cuda, tracked: bool, launches: usize) -> Result<()> {
    let (context, mut tally) = (cuda.cudarc(tracked)?, Tally::new());
    let function = context.load_module(Ptx::from_src(kernels::PTX))?.load_function("accumulate")?;
    let stream = context.new_stream()?;
    let (a, b) = (stream.clone_htod(&tally.a)?, stream.clone_htod(&tally.b)?);
    let mut sums = stream.alloc_zeros::<u32>(COUNT as usize)?;
    let config =
        driver::LaunchConfig { grid_dim: (1, 1, 1), block_dim: (COUNT, 1, 1), shared_mem_bytes: 0 };
    race.enter(if tracked { "cudarc" } else { "cudarc untracked" }, move |lap| {
        lap.time(launches, || {
            for _ in 0..launches {
                let mut launch = stream.launch_builder(&function);
                launch.arg(&a).arg(&b).arg(&mut sums).arg(&COUNT);
                // SAFETY: the arguments match the kernel, and each slice has `COUNT` values.
                unsafe { launch.launch(config) }?;
            }
            Ok(stream.synchronize()?)
        })?;
        tally.launches += launches;
        tally.check(&stream.clone_dtoh(&sums)?)
    });
    Ok(())
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let launches = bench.scaled(2048);
    let mut race = bench.race("launch, 3 buffers", Unit::Calls);
    let mut ours = Ours::new(bench)?;
    race.enter(OURS, move |lap| ours.lap(lap, launches, launches));
    if let Some(cuda) = &bench.cuda {
        let mut raw = Raw::new(cuda)?;
        race.enter("raw", move |lap| {
            lap.time(launches, || raw.enqueue(launches).and_then(|()| cuda.synchronize()))?;
            raw.check(launches)
        });
        enter_cudarc(&mut race, cuda, true, launches)?;
        enter_cudarc(&mut race, cuda, false, launches)?;
        let mut ours = Ours::new(bench)?;
        race.enter("ours with the context current", move |lap| ours.lap(lap, launches, launches));
    }
    bench.report(race.run().target(&[Within(8.0, "raw")]));
    Ok(())
}
