//! The benchmarks' kernels, on whichever backend a context has. `bench.cu` says what they are for.

#![forbid(unsafe_code)]

use anyhow::{Result, ensure};
use memlane::{BackendKind, Context, Kernel, Module};
use rayon::prelude::*;

pub(crate) const PTX: &str = include_str!("bench.ptx");

const OPENCL: &str = "
    kernel void accumulate(global const uint *a, global const uint *b, global uint *sums, uint count) {
        const uint i = get_global_id(0);
        if (i < count) sums[i] += a[i] + b[i];
    }
    kernel void scramble(global const uint *input, global uint *output, uint count, uint rounds) {
        const uint i = get_global_id(0);
        if (i >= count) return;
        uint value = input[i];
        for (uint n = 0; n < rounds; n++) value = (value ^ (value >> 15)) * 747796405u;
        output[i] = value;
    }";

/// Takes `(&a, &b, &mut sums, count)`.
pub(crate) fn accumulate(context: &Context) -> Result<Kernel> {
    if let Some(module) = module(context)? {
        return Ok(module.kernel("accumulate")?);
    }
    Ok(Kernel::from_fn(context, |a: &[u32], b: &[u32], sums: &mut [u32], count: u32| {
        for i in 0..count as usize {
            sums[i] = sums[i].wrapping_add(a[i]).wrapping_add(b[i]);
        }
    })?)
}

/// Takes `(&input, &mut output, count, rounds)`.
pub(crate) fn scramble(context: &Context) -> Result<Kernel> {
    if let Some(module) = module(context)? {
        return Ok(module.kernel("scramble")?);
    }
    Ok(Kernel::from_fn(context, |input: &[u32], output: &mut [u32], count: u32, rounds: u32| {
        for i in 0..count as usize {
            output[i] = scrambled(input[i], rounds);
        }
    })?)
}

/// Checks what one round of `scramble` made.
pub(crate) fn check_scrambled(input: &[u32], output: &[u32]) -> Result<()> {
    let right = input.par_iter().zip(output).all(|(&from, &to)| scrambled(from, 1) == to);
    ensure!(right && input.len() == output.len(), "the kernel's output is wrong");
    Ok(())
}

fn scrambled(value: u32, rounds: u32) -> u32 {
    (0..rounds).fold(value, |value, _| (value ^ (value >> 15)).wrapping_mul(747_796_405))
}

fn module(context: &Context) -> Result<Option<Module>> {
    Ok(match context.device().backend() {
        BackendKind::Cuda => Some(Module::load(context, PTX.as_bytes())?),
        BackendKind::OpenCl => Some(Module::compile(context, OPENCL, &[])?),
        _ => None,
    })
}
