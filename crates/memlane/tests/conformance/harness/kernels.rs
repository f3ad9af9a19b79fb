//! The suite's kernels in each backend's form, behind safe calls.

use std::thread;
use std::time::Duration;

use memlane::Result;
use memlane::prelude::*;

use super::{Cpu, Cuda, OpenCl, scaled};

/// Long enough for the host to submit what should have to wait.
const DELAY_MICROSECONDS: u32 = 5000;

/// What [`Kernels::mix`] computes.
pub(crate) fn mix(source: &[u32], target: &mut [u32], salt: u32) {
    for (source, target) in source.iter().zip(target) {
        *target = target.wrapping_mul(3).wrapping_add(*source).wrapping_add(salt);
    }
}

/// All are loaded at once, since loading CUDA code may wait for a stream that is being held up.
pub(crate) struct Kernels {
    pub(super) backend: BackendKind,
    /// `None` on the CPU.
    pub(crate) module: Option<Module>,
    /// `(source: &[u32], target: &mut [u32], len: u32, salt: u32)`
    pub(crate) mix: Kernel,
    /// `(values: &mut [f32], factor: f32, len: u32)`
    pub(crate) scale: Kernel,
    delay: Kernel,
    /// Only CUDA's gate is a kernel of the module.
    pub(super) gate: Option<Kernel>,
    pub(crate) crash: Option<Kernel>,
}

impl Kernels {
    pub(crate) fn load(ctx: &Context) -> Result<Self> {
        let backend = ctx.device().backend();
        let module = match backend {
            Cpu => return Self::closures(ctx),
            Cuda => Module::load(ctx, include_bytes!("kernels/suite.ptx"))?,
            _ => Module::compile(ctx, include_str!("kernels/suite.cl"), &[])?,
        };
        let cuda_only = |name| (backend == Cuda).then(|| module.kernel(name)).transpose();
        Ok(Self {
            backend,
            mix: module.kernel("mix_in")?,
            scale: module.kernel("scale")?,
            delay: module.kernel("delay")?,
            gate: cuda_only("gate")?,
            crash: cuda_only("crash")?,
            module: Some(module),
        })
    }

    fn closures(ctx: &Context) -> Result<Self> {
        let crash = || std::panic::resume_unwind(Box::new("on purpose"));
        Ok(Self {
            backend: Cpu,
            module: None,
            mix: Kernel::from_fn(
                ctx,
                |source: &[u32], target: &mut [u32], len: u32, salt: u32| {
                    mix(&source[..len as usize], target, salt);
                },
            )?,
            scale: Kernel::from_fn(ctx, |values: &mut [f32], factor: f32, len: u32| {
                values[..len as usize].iter_mut().for_each(|value| *value *= factor);
            })?,
            delay: Kernel::from_fn(ctx, |microseconds: u32| {
                thread::sleep(Duration::from_micros(microseconds.into()));
            })?,
            gate: None,
            crash: Some(Kernel::from_fn(ctx, crash)?),
        })
    }

    /// Launches [`mix`], which reads both operands and writes the second.
    pub(crate) fn mix(
        &self,
        stream: &Stream,
        source: &impl Source<u32>,
        target: &mut impl Target<u32>,
        len: usize,
        salt: u32,
    ) -> Result<()> {
        // SAFETY: the kernel keeps within `len`, which every test takes from its operands.
        unsafe { stream.launch(&self.mix, Grid::linear(len), (source, target, len as u32, salt)) }
    }

    /// Keeps `stream` busy for some milliseconds, so that a missing wait shows as wrong data.
    pub(crate) fn delay(&self, stream: &Stream) -> Result<()> {
        self.delay_in_part(stream, 1)
    }

    /// A [`delay`](Self::delay) that is `times` shorter.
    pub(crate) fn delay_in_part(&self, stream: &Stream, times: u32) -> Result<()> {
        let whole = match self.backend {
            // Scaled twice, since a simulator counts thousands of times more slowly.
            OpenCl => scaled(scaled(2 << 20)) as u32,
            _ => DELAY_MICROSECONDS,
        };
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch(&self.delay, Grid::new([1; 3], [1; 3]), (whole / times,)) }
    }

    /// Ends the device's life: a trap on CUDA, a panic on the CPU. Mark the test `unclean`.
    pub(crate) fn crash(&self, stream: &Stream) -> Result<()> {
        let kernel = self.crash.as_ref().expect("OpenCL has no way to trap");
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch(kernel, Grid::linear(1), ()) }
    }
}
