//! Streams a file of 16-bit samples through a kernel into a file of `f32`, with far less device
//! memory than either file takes. Reading, the kernel and writing overlap.

use std::fs;

use memlane::prelude::*;

const SAMPLES: usize = 12_000_000;
const DEVICE_MEMORY: usize = 16 << 20;

fn main() -> memlane::Result<()> {
    let folder = tempfile::tempdir()?;
    let (input, output) = (folder.path().join("samples.i16"), folder.path().join("levels.f32"));
    let samples: Vec<i16> = (0..SAMPLES).map(|index| (index % 65_521) as i16).collect();
    fs::write(&input, bytemuck::cast_slice(&samples))?;

    let ctx = Context::new()?;
    ctx.set_memory_limit(DEVICE_MEMORY);
    let decode = decode_kernel(&ctx)?;

    let (source, sink) = (ChunkSource::<i16>::file(&input), ChunkSink::<f32>::file(&output));
    let written = Pipeline::new(&ctx).run(source, sink, |stream, chunk| {
        let len = chunk.len();
        let mut levels = DeviceBuffer::try_zeros(stream, len)?;
        // SAFETY: the kernel touches `len` elements of each buffer, and writes only `levels`.
        unsafe { stream.launch(&decode, Grid::linear(len), (&chunk, &mut levels, len as u32)) }?;
        Ok(levels)
    })?;

    let expected: Vec<f32> = samples.into_iter().map(level).collect();
    assert!(fs::read(&output)? == bytemuck::cast_slice::<f32, u8>(&expected));
    let peak = ctx.stats().peak_bytes >> 20;
    println!("{written} samples went through {}, in {peak} MiB of its memory", ctx.device());
    Ok(())
}

fn level(sample: i16) -> f32 {
    f32::from(sample) / 32768.0
}

fn decode_kernel(ctx: &Context) -> memlane::Result<Kernel> {
    const OPENCL: &str = "
        kernel void decode(global const short *samples, global float *levels, uint len) {
            size_t at = get_global_id(0);
            if (at < len) levels[at] = samples[at] * 0x1p-15f;
        }";
    match ctx.device().backend() {
        BackendKind::Cuda => {
            Module::load(ctx, include_str!("kernels/decode.ptx"))?.kernel("decode")
        }
        BackendKind::OpenCl => Module::compile(ctx, OPENCL, &[])?.kernel("decode"),
        _ => Kernel::from_fn(ctx, |samples: &[i16], levels: &mut [f32], _len: u32| {
            levels.iter_mut().zip(samples).for_each(|(place, &sample)| *place = level(sample));
        }),
    }
}
