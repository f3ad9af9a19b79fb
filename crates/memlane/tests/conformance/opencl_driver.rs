//! What only OpenCL has: its kinds of parameter, its sub-buffers and its ways to wait.

use crate::harness::*;

tests![
    a_local_pointer_gets_the_grids_shared_bytes.on(&[OpenCl]),
    vectors_and_structs_pass_by_value.on(&[OpenCl]),
    a_buffer_of_the_wrong_element_is_refused.on(&[OpenCl]),
    one_launch_writes_two_parts_of_one_buffer.on(&[OpenCl]),
    options_reach_the_compiler.on(&[OpenCl]),
    a_parameter_that_no_argument_fits_is_unsupported.on(&[OpenCl]),
    every_scheduling_flag_really_waits.on(&[OpenCl]),
    contexts_on_one_device_copy_without_the_host.on(&[OpenCl]),
    pinned_memory_past_the_largest_buffer_is_out_of_memory.on(&[OpenCl]),
];

fn kernel(ctx: &Context, source: &str) -> memlane::Result<Kernel> {
    Module::compile(ctx, source, &[])?.kernel("run")
}

const ONE: Grid = Grid::new([1; 3], [1; 3]);

fn a_local_pointer_gets_the_grids_shared_bytes(ctx: &Context) -> Outcome {
    let reverse = kernel(
        ctx,
        "kernel void run(local uint* scratch, global uint* values) {
            scratch[get_local_id(0)] = values[get_local_id(0)];
            barrier(CLK_LOCAL_MEM_FENCE);
            values[get_local_id(0)] = scratch[3 - get_local_id(0)];
        }",
    )?;
    let mut values = DeviceBuffer::from_slice(ctx, &[1_u32, 2, 3, 4])?;
    // SAFETY: four threads use four elements of each.
    let mut launch = |grid| unsafe { ctx.stream().launch(&reverse, grid, (&mut values,)) };
    let grid = Grid::new([1; 3], [4, 1, 1]);
    assert_refused(launch(grid), ErrorKind::InvalidArgument, &["shared_bytes"]);
    launch(grid.shared_bytes(16))?;
    assert_eq!(values.to_vec()?, [4, 3, 2, 1]);
    Ok(())
}

fn vectors_and_structs_pass_by_value(ctx: &Context) -> Outcome {
    let sum = kernel(
        ctx,
        "typedef struct { int a, b, c; } Triple;
        kernel void run(global int* out, int4 vector, Triple triple, uchar byte) {
            out[0] = vector.x + vector.w + triple.a + triple.c + byte;
        }",
    )?;
    let (stream, mut out) = (ctx.stream(), DeviceBuffer::<i32>::try_zeros(ctx, 1)?);
    // SAFETY: the kernel writes one element.
    unsafe {
        let short = stream.launch(&sum, ONE, (&mut out, [1, 2], [0; 3], 0_u8));
        assert_refused(short, ErrorKind::InvalidArgument, &["argument 1", "8", "16"]);
        stream.launch(&sum, ONE, (&mut out, [1, 0, 0, 20], [300, 0, 4000], 5_u8))?;
    }
    assert_eq!(out.to_vec()?, [4326]);
    Ok(())
}

fn a_buffer_of_the_wrong_element_is_refused(ctx: &Context) -> Outcome {
    let clear = kernel(ctx, "kernel void run(global float* out) { out[0] = 0; }")?;
    let mut out = DeviceBuffer::<i32>::try_zeros(ctx, 1)?;
    // SAFETY: the kernel would write four bytes.
    let launched = unsafe { ctx.stream().launch(&clear, ONE, (&mut out,)) };
    assert_refused(launched, ErrorKind::InvalidArgument, &["i32", "f32"]);
    Ok(())
}

fn one_launch_writes_two_parts_of_one_buffer(ctx: &Context) -> Outcome {
    let swap = kernel(
        ctx,
        "kernel void run(global uint* a, global uint* b) {
            uint first = a[0]; a[0] = b[0]; b[0] = first;
        }",
    )?;
    let mut expected = noise::<u32>(2048, 1);
    let mut buffer = DeviceBuffer::from_slice(ctx, &expected)?;
    // A sub-buffer can start at the first on any device, and at the second on none.
    for mid in [1024, 1] {
        let (mut low, mut high) = buffer.split_at_mut(mid);
        // SAFETY: the kernel uses one element of each.
        unsafe { ctx.stream().launch(&swap, ONE, (&mut low, &mut high)) }?;
        expected.swap(0, mid);
        assert_same(&buffer.to_vec()?, &expected, format_args!("split at {mid}"));
    }
    Ok(())
}

fn options_reach_the_compiler(ctx: &Context) -> Outcome {
    let source = "kernel void run(global int* out) { out[0] = TENS * 10 + ONES; }";
    let set = Module::compile(ctx, source, &["-DTENS=4", "-DONES=2"])?.kernel("run")?;
    let mut out = DeviceBuffer::<i32>::try_zeros(ctx, 1)?;
    // SAFETY: the kernel writes one element.
    unsafe { ctx.stream().launch(&set, ONE, (&mut out,)) }?;
    assert_eq!(out.to_vec()?, [42]);
    assert_refused(Module::compile(ctx, "\0", &[]), ErrorKind::InvalidArgument, &["NUL"]);
    Ok(())
}

fn a_parameter_that_no_argument_fits_is_unsupported(ctx: &Context) -> Outcome {
    let source = "kernel void draw(write_only image2d_t image) {}
        kernel void stray(int count, sampler_t sampler) {}";
    let module = Module::compile(ctx, source, &[])?;
    assert_refused(module.kernel("draw"), ErrorKind::Unsupported, &["opencl", "written"]);
    assert_refused(module.kernel("stray"), ErrorKind::Unsupported, &["parameter 1", "sampler"]);
    Ok(())
}

fn every_scheduling_flag_really_waits(ctx: &Context) -> Outcome {
    use ContextFlags as Flags;
    for flags in [Flags::SCHED_SPIN, Flags::SCHED_YIELD, Flags::SCHED_BLOCKING_SYNC] {
        let ctx = ctx.device().create_context_with(flags)?;
        let (stream, kernels) = (ctx.stream(), Kernels::load(&ctx)?);
        let source = DeviceBuffer::from_slice(&ctx, &[7_u8; 64])?;
        for by_event in [false, true] {
            let mut pinned = PageLockedMemory::<u8>::try_zeros(&ctx, 64)?;
            kernels.delay(stream)?;
            stream.copy(&source, &mut pinned)?;
            if by_event { stream.record()?.synchronize() } else { stream.synchronize() }?;
            assert_same(&pinned, &[7; 64], format_args!("{flags:?}, by event: {by_event}"));
        }
    }
    Ok(())
}

fn contexts_on_one_device_copy_without_the_host(ctx: &Context) -> Outcome {
    let other = ctx.device().create_context()?;
    let mut source = DeviceBuffer::<u32>::try_zeros(ctx, 64)?;
    let mut target = DeviceBuffer::<u32>::try_zeros(&other, 64)?;
    Kernels::load(ctx)?.delay(ctx.stream())?;
    ctx.stream().fill(&mut source, 3)?;
    other.stream().copy(&source, &mut target)?;
    assert_eq!(ctx.stats().pinned_bytes + other.stats().pinned_bytes, 0);
    assert_same(&target.to_vec()?, &[3; 64], "the other context's buffer");
    Ok(())
}

fn pinned_memory_past_the_largest_buffer_is_out_of_memory(ctx: &Context) -> Outcome {
    let made = PageLockedMemory::<u8>::try_zeros(ctx, ctx.device().total_memory());
    assert_refused(made, ErrorKind::OutOfMemory, &["pinned"]);
    Ok(())
}
