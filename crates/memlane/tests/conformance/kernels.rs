//! Loading and launching kernels, and the checks on their arguments.

use crate::harness::*;

tests![
    a_kernel_reads_and_writes_its_buffers,
    a_kernel_takes_every_kind_of_memory,
    a_kernel_sees_only_its_view,
    launches_order_themselves_by_their_borrows,
    threads_launch_one_kernel_with_their_own_arguments,
    a_launch_outlives_its_kernel_and_its_module,
    an_empty_grid_runs_nothing,
    a_wrong_count_of_arguments_is_refused,
    a_value_of_the_wrong_size_is_refused,
    a_value_is_refused_for_a_buffer.on(&[Cpu, OpenCl]),
    a_closure_gets_exactly_its_types_and_borrows.on(&[Cpu]),
    a_buffer_of_another_backend_is_refused.on(&[Cuda, OpenCl]),
    a_grid_has_three_axes.on(&[Cuda, OpenCl]),
    an_impossible_grid_is_an_error_and_no_worse.on(&[Cuda, OpenCl]),
    a_block_may_have_more_than_48_kib_of_shared_memory.on(&[Cuda]),
    an_unknown_kernel_is_named.on(&[Cuda, OpenCl]),
    bad_source_gives_the_compilers_log.when(has_a_compiler).needs_a_card(),
    a_bad_image_is_an_error.on(&[Cuda]),
    code_for_another_backend_is_unsupported,
];

fn a_kernel_reads_and_writes_its_buffers(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    for len in [1, 255, 257, scaled(200_000)] {
        let (data, mut expected) = (noise::<u32>(len, 1), noise::<u32>(len, 2));
        let source = DeviceBuffer::from_slice(ctx, &data)?;
        let mut target = DeviceBuffer::from_slice(ctx, &expected)?;
        kernels.mix(ctx.stream(), &source, &mut target, len, 7)?;
        mix(&data, &mut expected, 7);
        assert_same(&target.to_vec()?, &expected, format_args!("{len} values"));
    }
    Ok(())
}

fn a_kernel_takes_every_kind_of_memory(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    for (from, to) in Kind::pairs() {
        let (data, mut expected) = (noise::<u32>(300, 3), noise::<u32>(300, 4));
        let (source, mut target) = (from.holding(stream, &data)?, to.holding(stream, &expected)?);
        kernels.mix(stream, &source.all(), &mut target.all_mut(), 300, 1)?;
        mix(&data, &mut expected, 1);
        assert_same(&target.read()?, &expected, format_args!("{from:?} into {to:?}"));
    }
    Ok(())
}

fn a_kernel_sees_only_its_view(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u32>(4000, 5));
    let source = DeviceBuffer::from_slice(ctx, &data)?;
    // OpenCL can pass the first directly, and not the second.
    for at in [1024, 3] {
        let mut expected = noise::<u32>(4000, 6);
        let mut target = DeviceBuffer::from_slice(ctx, &expected)?;
        let mut part = target.view_mut(at..at + 100);
        kernels.mix(ctx.stream(), &source.view(2 * at..2 * at + 100), &mut part, 100, 0)?;
        mix(&data[2 * at..2 * at + 100], &mut expected[at..], 0);
        assert_same(&target.to_vec()?, &expected, format_args!("a view at {at}"));
    }
    Ok(())
}

fn launches_order_themselves_by_their_borrows(ctx: &Context) -> Outcome {
    let (kernels, slow, quick) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    for kind in [Kind::Device, Kind::Managed, Kind::Mirrored] {
        let (mut a, mut b) = (kind.holding(&quick, &[1; 64])?, kind.holding(&quick, &[2; 64])?);
        kernels.delay(&slow)?;
        kernels.mix(&slow, &a.all(), &mut b.all_mut(), 64, 0)?;
        kernels.mix(&quick, &b.all(), &mut a.all_mut(), 64, 0)?;
        assert_eq!((a.read()?, b.read()?), (vec![10; 64], vec![7; 64]), "{kind:?}");
    }
    Ok(())
}

fn threads_launch_one_kernel_with_their_own_arguments(ctx: &Context) -> Outcome {
    let (kernels, source) = (Kernels::load(ctx)?, DeviceBuffer::from_slice(ctx, &[1; 16])?);
    let work = |salt: u32| -> Outcome {
        let (stream, mut expected) = (ctx.create_stream()?, [0; 16]);
        let mut target = DeviceBuffer::zeros(&stream, 16);
        for _ in 0..scaled(100) {
            kernels.mix(&stream, &source, &mut target, 16, salt)?;
            mix(&[1; 16], &mut expected, salt);
        }
        assert_same(&target.to_vec()?, &expected, format_args!("thread {salt}"));
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|salt| scope.spawn(move || work(salt)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn a_launch_outlives_its_kernel_and_its_module(ctx: &Context) -> Outcome {
    let (source, mut target) =
        (DeviceBuffer::from_slice(ctx, &[4; 64])?, DeviceBuffer::zeros(ctx, 64));
    let mut kernels = Kernels::load(ctx)?;
    kernels.module = None;
    kernels.delay(ctx.stream())?;
    kernels.mix(ctx.stream(), &source, &mut target, 64, 1)?;
    drop((kernels, source));
    assert_eq!(target.to_vec()?, [5; 64]);
    Ok(())
}

fn an_empty_grid_runs_nothing(ctx: &Context) -> Outcome {
    let (kernels, empty) = (Kernels::load(ctx)?, DeviceBuffer::<u32>::zeros(ctx, 0));
    kernels.mix(ctx.stream(), &empty, &mut DeviceBuffer::zeros(ctx, 0), 0, 1)?;
    let mut values = DeviceBuffer::from_slice(ctx, &[1.0_f32; 4])?;
    // SAFETY: no thread has an element to touch.
    unsafe {
        ctx.stream().launch(&kernels.scale, Grid::linear(0), (&mut values, 2.0_f32, 0_u32))?;
        ctx.stream().launch(
            &kernels.scale,
            Grid::linear(4),
            (&mut values.view_mut(4..), 2.0_f32, 0_u32),
        )?;
    }
    assert_eq!(values.to_vec()?, [1.0; 4]);
    Ok(())
}

/// Launches `scale` on four values with arguments that must be refused, and then rightly.
fn refuse_scale(
    ctx: &Context,
    words: &[&str],
    launch: impl Fn(&Kernel, &mut DeviceBuffer<f32>) -> memlane::Result<()>,
) -> Outcome {
    let (kernels, mut values) =
        (Kernels::load(ctx)?, DeviceBuffer::from_slice(ctx, &[1.0_f32; 4])?);
    assert_refused(launch(&kernels.scale, &mut values), ErrorKind::InvalidArgument, words);
    // SAFETY: the kernel keeps within the four values.
    unsafe { ctx.stream().launch(&kernels.scale, Grid::linear(4), (&mut values, 3.0_f32, 4_u32)) }?;
    assert_eq!(values.to_vec()?, [3.0; 4]);
    Ok(())
}

/// The closure for [`refuse_scale`] that passes these arguments.
macro_rules! passing {
    ($ctx:ident, |$values:pat_param| $arguments:expr) => {
        // SAFETY: the launch is refused, and would keep within the values even if it were not.
        |kernel, $values| unsafe { $ctx.stream().launch(kernel, Grid::linear(4), $arguments) }
    };
}

fn a_wrong_count_of_arguments_is_refused(ctx: &Context) -> Outcome {
    refuse_scale(ctx, &["3", "2"], passing!(ctx, |values| (values, 2.0_f32)))?;
    refuse_scale(ctx, &["3", "4"], passing!(ctx, |values| (values, 2.0_f32, 4_u32, 0_u32)))
}

fn a_value_of_the_wrong_size_is_refused(ctx: &Context) -> Outcome {
    refuse_scale(ctx, &["argument 1", "8", "4"], passing!(ctx, |values| (values, 2.0_f64, 4_u32)))?;
    refuse_scale(ctx, &["argument 2", "1", "4"], passing!(ctx, |values| (values, 2.0_f32, 4_u8)))?;
    let other = DeviceBuffer::<f32>::zeros(ctx, 4);
    refuse_scale(ctx, &["argument 1"], passing!(ctx, |values| (values, &other, 4_u32)))
}

fn a_value_is_refused_for_a_buffer(ctx: &Context) -> Outcome {
    refuse_scale(ctx, &["argument 0"], passing!(ctx, |_| (0_u64, 2.0_f32, 0_u32)))
}

fn a_closure_gets_exactly_its_types_and_borrows(ctx: &Context) -> Outcome {
    refuse_scale(
        ctx,
        &["argument 1", "f32", "u32"],
        passing!(ctx, |values| (values, 2_u32, 4_u32)),
    )?;
    refuse_scale(ctx, &["argument 0", "&mut"], passing!(ctx, |values| (&*values, 2.0_f32, 4_u32)))?;
    let bytes = || DeviceBuffer::<u8>::zeros(ctx, 16);
    refuse_scale(
        ctx,
        &["argument 0", "f32", "u8"],
        passing!(ctx, |_| (&mut bytes(), 2.0_f32, 4_u32)),
    )
}

fn a_buffer_of_another_backend_is_refused(ctx: &Context) -> Outcome {
    let cpu = Device::find("cpu")?.create_context()?;
    let foreign = || DeviceBuffer::<f32>::zeros(&cpu, 4);
    refuse_scale(ctx, &["cpu"], passing!(ctx, |_| (&mut foreign(), 2.0_f32, 0_u32)))?;
    let closure = Kernels::load(&cpu)?.scale;
    // SAFETY: the launch is refused.
    refuse_scale(ctx, &[], |_, values| unsafe {
        ctx.stream().launch(&closure, Grid::linear(4), (values, 2.0_f32, 0_u32))
    })
}

fn a_grid_has_three_axes(ctx: &Context) -> Outcome {
    let locate = Kernels::load(ctx)?.module.unwrap().kernel("locate")?;
    let (width, height, depth) = (3 * 4, 5 * 2, 2 * 3);
    let mut found = DeviceBuffer::<u32>::zeros(ctx, (width * height * depth) as usize);
    // SAFETY: there is one element for each thread.
    unsafe { ctx.stream().launch(&locate, Grid::new([3, 5, 2], [4, 2, 3]), (&mut found,)) }?;
    let position =
        |at: u32| (at / width / height) << 16 | (at / width % height) << 8 | (at % width);
    let expected: Vec<u32> = (0..width * height * depth).map(position).collect();
    assert_same(&found.to_vec()?, &expected, "the positions");
    Ok(())
}

fn an_impossible_grid_is_an_error_and_no_worse(ctx: &Context) -> Outcome {
    for grid in [Grid::new([1; 3], [1 << 20, 1, 1]), Grid::linear(usize::MAX)] {
        // SAFETY: with a length of 0 the kernel touches nothing.
        refuse_scale(ctx, &[], |kernel, values| unsafe {
            ctx.stream().launch(kernel, grid, (values, 2.0_f32, 0_u32))
        })?;
    }
    Ok(())
}

fn a_block_may_have_more_than_48_kib_of_shared_memory(ctx: &Context) -> Outcome {
    let reverse = Kernels::load(ctx)?.module.unwrap().kernel("reverse")?;
    for len in [100, 15_000] {
        let mut expected = noise::<u32>(len, 7);
        let mut values = DeviceBuffer::from_slice(ctx, &expected)?;
        let grid = Grid::new([1; 3], [128, 1, 1]).shared_bytes(4 * len as u32);
        // SAFETY: the buffer and the shared memory both hold `len` values.
        unsafe { ctx.stream().launch(&reverse, grid, (&mut values, len as u32)) }?;
        expected.reverse();
        assert_same(&values.to_vec()?, &expected, format_args!("{len} values"));
    }
    Ok(())
}

fn an_unknown_kernel_is_named(ctx: &Context) -> Outcome {
    let module = Kernels::load(ctx)?.module.unwrap();
    assert_refused(module.kernel("mix_out"), ErrorKind::InvalidArgument, &["mix_out"]);
    assert_refused(module.kernel("scale\0d"), ErrorKind::InvalidArgument, &[]);
    Ok(())
}

fn has_a_compiler(device: &Device) -> bool {
    match device.backend() {
        Cuda => memlane_core::nvrtc::Compiler::load().is_ok(),
        backend => backend == OpenCl,
    }
}

fn bad_source_gives_the_compilers_log(ctx: &Context) -> Outcome {
    let source = match ctx.device().backend() {
        Cuda => r#"extern "C" __global__ void put(int *target) { *target = WANTED; }"#,
        _ => "kernel void put(global int *target) { *target = WANTED; }",
    };
    assert_refused(Module::compile(ctx, source, &[]), ErrorKind::Compile, &["WANTED"]);
    let put = Module::compile(ctx, source, &["-DWANTED=42"])?.kernel("put")?;
    let mut target = DeviceBuffer::<i32>::zeros(ctx, 1);
    // SAFETY: one thread writes the one element.
    unsafe { ctx.stream().launch(&put, Grid::new([1; 3], [1; 3]), (&mut target,)) }?;
    assert_eq!(target.to_vec()?, [42]);
    Ok(())
}

fn a_bad_image_is_an_error(ctx: &Context) -> Outcome {
    let ptx = include_bytes!("harness/kernels/suite.ptx");
    for image in [&b""[..], b"hello", b"\x7fELF", &ptx[..ptx.len() - 9], &noise::<u8>(500, 8)] {
        assert_refused(Module::load(ctx, image), ErrorKind::Compile, &[]);
    }
    Module::load(ctx, ptx)?.kernel("scale")?;
    Ok(())
}

fn code_for_another_backend_is_unsupported(ctx: &Context) -> Outcome {
    let ptx = include_bytes!("harness/kernels/suite.ptx");
    if ctx.device().backend() == Cpu {
        assert_refused(Module::load(ctx, ptx), ErrorKind::Unsupported, &["Kernel::from_fn"]);
        assert_refused(Module::compile(ctx, "", &[]), ErrorKind::Unsupported, &["Kernel::from_fn"]);
    } else {
        assert_refused(Kernel::from_fn(ctx, |_: u32| {}), ErrorKind::Unsupported, &[]);
    }
    Ok(())
}
