//! A replay does what the recorded calls would do, in their order.

mod lending;
mod lives;

use crate::harness::*;

tests![
    recording_runs_nothing_and_each_replay_runs_every_step,
    a_graph_copies_between_all_kinds_and_sees_their_latest_contents,
    a_graph_fills_every_kind_with_any_element,
    a_graph_launches_on_every_kind_at_any_offset,
    a_graph_fills_and_copies_arrays,
    a_graph_keeps_a_configured_buffers_place_and_limits,
    two_hundred_launches_run_in_order,
    a_replay_is_one_backend_call.on(&[Cuda, Cpu]),
    replays_are_ordered_with_other_streams,
    replays_leave_other_threads_work_on_the_stream_in_order,
    a_replay_does_not_wait.gated(),
    a_replay_on_borrowed_memory_has_finished_when_it_returns,
    empty_graphs_memory_and_grids_do_nothing,
    a_refused_step_is_not_recorded,
    each_replay_counts_its_copies,
    a_grid_that_the_driver_refuses_fails_the_build.on(&[Cuda]),
    a_graphs_kernel_can_have_all_the_shared_memory.on(&[Cuda]),
];

const LEN: usize = 1000;

/// Records [`mix`] over all of `target`.
fn record_mix(
    builder: &mut GraphBuilder,
    kernels: &Kernels,
    source: &impl Source<u32>,
    target: &mut impl Target<u32>,
    salt: u32,
) -> memlane::Result<()> {
    let len = source.len().min(target.len());
    // SAFETY: the kernel keeps within `len`, and writes only the target.
    unsafe { builder.launch(&kernels.mix, Grid::linear(len), (source, target, len as u32, salt)) }
}

fn recording_runs_nothing_and_each_replay_runs_every_step(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let mut model = noise::<u32>(LEN, 1);
    let mut state = DeviceBuffer::from_slice(ctx, &model)?;
    let mut sevens = DeviceBuffer::<u32>::zeros(ctx, LEN);
    let mut seen = PageLockedMemory::<u32>::zeros(ctx, LEN);
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut sevens, 7)?;
    record_mix(&mut builder, &kernels, &sevens, &mut state, 5)?;
    builder.copy(&state, &mut seen)?;
    builder.fill(&mut sevens, 0)?;
    assert!(format!("{builder:?}").contains("steps: 4"), "{builder:?}");
    let graph = builder.build()?;
    assert!(format!("{graph:?}").contains("steps: 4"), "{graph:?}");
    assert_same(&state.to_vec()?, &model, "before any replay");

    for replay in 0..3 {
        ctx.stream().replay(&graph, (&mut seen, &mut state, &mut sevens))?;
        mix(&[7; LEN], &mut model, 5);
        assert_same(&seen, &model, format_args!("replay {replay}"));
        assert_same(&sevens.to_vec()?, &[0; LEN], "the last step");
    }
    Ok(())
}

fn a_graph_copies_between_all_kinds_and_sees_their_latest_contents(ctx: &Context) -> Outcome {
    let stream = ctx.stream();
    for (from, to) in Kind::pairs() {
        let (mut source, mut target) = (from.zeros::<u8>(stream, LEN)?, to.zeros(stream, LEN)?);
        let mut builder = Graph::builder(ctx);
        builder.copy(&source.view(1..LEN - 2), &mut target.view_mut(3..LEN))?;
        let graph = builder.build()?;
        for seed in 0..2 {
            let data = noise::<u8>(LEN, seed);
            match source.host_mut()? {
                Some(slice) => slice.copy_from_slice(&data),
                None => stream.upload(&data, &mut source.all_mut())?,
            }
            stream.replay(&graph, (&source.all(), &mut target.all_mut()))?;
            let expected = [&[0; 3], &data[1..LEN - 2]].concat();
            assert_same(&target.read()?, &expected, format_args!("{from:?} to {to:?}"));
        }
    }
    Ok(())
}

fn a_graph_fills_every_kind_with_any_element(ctx: &Context) -> Outcome {
    fn check<const N: usize>(ctx: &Context, kind: Kind) -> Outcome
    where
        [u8; N]: bytemuck::Pod,
    {
        let value: [u8; N] = std::array::from_fn(|at| at as u8 + 1);
        let mut memory = kind.zeros(ctx.stream(), 100)?;
        let mut builder = Graph::builder(ctx);
        builder.fill(&mut memory.view_mut(1..99), value)?;
        ctx.stream().replay(&builder.build()?, &mut memory.all_mut())?;
        let expected = [&[[0; N]][..], &[value; 98], &[[0; N]]].concat();
        assert_same(&memory.read()?, &expected, format_args!("{kind:?}, {N} bytes each"));
        Ok(())
    }
    for kind in Kind::ALL {
        for check in [check::<1>, check::<2>, check::<3>, check::<4>, check::<24>] {
            check(ctx, kind)?;
        }
    }
    Ok(())
}

fn a_graph_launches_on_every_kind_at_any_offset(ctx: &Context) -> Outcome {
    let (kernels, stream) = (Kernels::load(ctx)?, ctx.stream());
    for (kind, start) in Kind::ALL.into_iter().flat_map(|kind| [(kind, 0), (kind, 3)]) {
        let (data, mut model) = (noise::<u32>(LEN, 1), noise::<u32>(LEN, 2));
        let (source, mut target) = (kind.holding(stream, &data)?, kind.holding(stream, &model)?);
        let mut builder = Graph::builder(ctx);
        let (read, mut written) = (source.view(start..LEN), target.view_mut(start..LEN));
        record_mix(&mut builder, &kernels, &read, &mut written, 9)?;
        let graph = builder.build()?;
        for _ in 0..2 {
            stream.replay(&graph, (&source.all(), &mut target.all_mut()))?;
            mix(&data[start..], &mut model[start..], 9);
            assert_same(&target.read()?, &model, format_args!("{kind:?} from {start}"));
        }
    }
    Ok(())
}

fn a_graph_fills_and_copies_arrays(ctx: &Context) -> Outcome {
    let mut array = Array::<u32, Ix2>::try_zeros(ctx, (5, 3).into())?;
    let input = DeviceBuffer::from_slice(ctx, &noise::<u32>(15, 1))?;
    let mut seen = PageLockedMemory::<u32>::zeros(ctx, 30);
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut array, 8)?;
    builder.copy(&array, &mut seen.view_mut(..15))?;
    builder.copy(&input, &mut array)?;
    builder.copy(&array, &mut seen.view_mut(15..))?;
    let graph = builder.build()?;
    for replay in 0..2 {
        ctx.stream().replay(&graph, (&input, &mut array, &mut seen))?;
        assert_same(&seen, &[vec![8; 15], noise(15, 1)].concat(), format_args!("replay {replay}"));
    }
    Ok(())
}

fn a_graph_keeps_a_configured_buffers_place_and_limits(ctx: &Context) -> Outcome {
    let (kernels, mut data) = (Kernels::load(ctx)?, vec![1_u32; LEN]);
    let config = MemConfig::new(MemLocation::CopyToDevice)
        .with_host_access(HostAccess::NoAccess)
        .with_kernel_access(KernelAccess::ReadOnly);
    let mut hidden = ConfiguredBuffer::from_slice(ctx, config, &[2_u32; LEN])?;
    let mut in_place = ConfiguredBuffer::from_mut_slice(ctx, MemLocation::KeepInPlace, &mut data)?;
    let mut builder = Graph::builder(ctx);
    let forbidden = [
        builder.copy(&hidden, &mut PageLockedMemory::zeros(ctx, LEN)),
        record_mix(&mut builder, &kernels, &in_place, &mut hidden, 0),
    ];
    for outcome in forbidden {
        assert_refused(outcome, ErrorKind::AccessDenied, &[]);
    }
    record_mix(&mut builder, &kernels, &hidden, &mut in_place, 0)?;
    ctx.stream().replay(&builder.build()?, (&hidden, &mut in_place))?;
    drop(in_place);
    assert_same(&data, &[5; LEN], "the lender");
    Ok(())
}

fn two_hundred_launches_run_in_order(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let mut models = [noise::<u32>(64, 1), noise::<u32>(64, 2)];
    let mut buffers =
        [DeviceBuffer::from_slice(ctx, &models[0])?, DeviceBuffer::from_slice(ctx, &models[1])?];
    let (mut builder, salts) = (Graph::builder(ctx), 0..scaled(100) as u32);
    for salt in salts.clone() {
        let [a, b] = &mut buffers;
        record_mix(&mut builder, &kernels, a, b, salt)?;
        record_mix(&mut builder, &kernels, b, a, !salt)?;
    }
    let graph = builder.build()?;
    for _ in 0..3 {
        ctx.stream().replay(&graph, &mut buffers)?;
        for salt in salts.clone() {
            let [a, b] = &mut models;
            mix(a, b, salt);
            mix(b, a, !salt);
        }
    }
    assert_same(&buffers[0].to_vec()?, &models[0], "after three replays");
    Ok(())
}

fn a_replay_is_one_backend_call(ctx: &Context) -> Outcome {
    let mut buffer = DeviceBuffer::<u8>::zeros(ctx, 400);
    let mut builder = Graph::builder(ctx);
    for at in 0..200 {
        builder.fill(&mut buffer.view_mut(2 * at..=2 * at), 1)?;
    }
    let graph = builder.build()?;
    let calls = [Call::Enqueue, Call::Record, Call::Create, Call::SynchronizeQueue];
    let before = calls.map(|call| testing::count(ctx, call));
    ctx.stream().replay(&graph, &mut buffer)?;
    assert_eq!(before, [0; 4]);
    assert_eq!(calls.map(|call| testing::count(ctx, call)), [1, 0, 0, 0]);
    assert_same(&buffer.to_vec()?, &[1, 0].repeat(200), "the fills");
    Ok(())
}

fn replays_are_ordered_with_other_streams(ctx: &Context) -> Outcome {
    let (kernels, slow, quick) = (Kernels::load(ctx)?, ctx.create_stream()?, ctx.create_stream()?);
    let (mut source, mut target) = (DeviceBuffer::zeros(ctx, LEN), DeviceBuffer::zeros(ctx, LEN));
    let mut builder = Graph::builder(ctx);
    builder.copy(&source, &mut target)?;
    let graph = builder.build()?;

    kernels.delay(&slow)?;
    slow.fill(&mut source, 1_u32)?;
    quick.replay(&graph, (&source, &mut target))?;
    assert_same(&target.to_vec()?, &[1; LEN], "a replay after a slow write");

    quick.fill(&mut source, 2)?;
    kernels.delay(&slow)?;
    slow.replay(&graph, (&source, &mut target))?;
    quick.fill(&mut source, 3)?;
    assert_same(&target.to_vec()?, &[2; LEN], "a write and a read after a slow replay");
    Ok(())
}

fn a_replay_does_not_wait(ctx: &Context) -> Outcome {
    let (kernels, held) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let source = PageLockedMemory::from_slice(ctx, &[4_u32; LEN])?;
    let mut unused = PageLockedMemory::<u32>::zeros(ctx, LEN);
    let mut target = DeviceBuffer::zeros(ctx, LEN);
    let mut builder = Graph::builder(ctx);
    builder.copy(&source, &mut target)?;
    let graph = builder.build()?;
    // The driver may load a graph at its first launch.
    held.replay(&graph, (&source, &mut target))?;
    held.synchronize()?;

    let gate = kernels.gate(&held)?;
    held.replay(&graph, (&source, &mut target, &mut unused))?;
    unused[0] = source[0];
    gate.assert_shut_and_open();
    assert_same(&target.to_vec()?, &[4; LEN], "the copy");
    Ok(())
}

fn a_replay_on_borrowed_memory_has_finished_when_it_returns(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let source = DeviceBuffer::from_slice(ctx, &[6_u32; LEN])?;
    let mut data = vec![0_u32; LEN];
    let mut registered = RegisteredMemory::try_new(ctx, &mut data)?;
    let mut builder = Graph::builder(ctx);
    builder.copy(&source, &mut registered)?;
    let graph = builder.build()?;
    kernels.delay(ctx.stream())?;
    let before = ctx.stream().record()?;
    ctx.stream().replay(&graph, (&source, &mut registered))?;
    assert!(before.is_complete()?, "the replay returned while its stream was still busy");
    drop(registered);
    assert_same(&data, &[6; LEN], "the lender");
    Ok(())
}

fn empty_graphs_memory_and_grids_do_nothing(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    ctx.stream().replay(&Graph::builder(ctx).build()?, ())?;

    let (mut none, mut some) = (DeviceBuffer::zeros(ctx, 0), DeviceBuffer::zeros(ctx, 4));
    let mut builder = Graph::builder(ctx);
    builder.fill(&mut none, 1_u32)?;
    builder.copy(&none, &mut some.view_mut(2..2))?;
    // SAFETY: the first launch has no threads, and the second is given no elements.
    unsafe {
        builder.launch(&kernels.mix, Grid::linear(0), (&none, &mut some, 4_u32, 1_u32))?;
        builder.launch(
            &kernels.mix,
            Grid::linear(1),
            (&some.view(..0), &mut none, 0_u32, 1_u32),
        )?;
    }
    drop(none);
    ctx.stream().replay(&builder.build()?, ())?;
    ctx.stream().synchronize()?;
    assert_eq!(some.to_vec()?, [0; 4]);
    Ok(())
}

fn a_refused_step_is_not_recorded(ctx: &Context) -> Outcome {
    let (kernels, other) = (Kernels::load(ctx)?, ctx.device().create_context()?);
    let (mut four, eight) = (DeviceBuffer::<u32>::zeros(ctx, 4), DeviceBuffer::zeros(ctx, 8));
    let mut foreign = DeviceBuffer::<u32>::zeros(&other, 4);
    let mut builder = Graph::builder(ctx);
    assert_refused(builder.copy(&eight, &mut four), ErrorKind::LengthMismatch, &["8", "4"]);
    let elsewhere = [
        builder.copy(&foreign, &mut four),
        builder.copy(&four, &mut foreign),
        builder.fill(&mut foreign, 1),
        record_mix(&mut builder, &kernels, &foreign, &mut four, 0),
    ];
    for outcome in elsewhere {
        assert_refused(outcome, ErrorKind::InvalidArgument, &["another context"]);
    }
    // SAFETY: it is refused.
    let too_few = unsafe { builder.launch(&kernels.mix, Grid::linear(4), (&eight, &mut four)) };
    assert_refused(too_few, ErrorKind::InvalidArgument, &["takes 4", "given 2"]);

    builder.fill(&mut four, 3)?;
    let graph = builder.build()?;
    let misplaced = other.stream().replay(&graph, &mut four);
    assert_refused(misplaced, ErrorKind::InvalidArgument, &["another context"]);
    ctx.stream().replay(&graph, &mut four)?;
    assert_eq!(four.to_vec()?, [3; 4]);
    Ok(())
}

fn each_replay_counts_its_copies(ctx: &Context) -> Outcome {
    use MemoryCopyKind::{DeviceToDevice, DeviceToHost, HostToDevice};
    let mut pinned = PageLockedMemory::<u8>::zeros(ctx, 100);
    let (mut a, mut b) = (DeviceBuffer::zeros(ctx, 100), DeviceBuffer::zeros(ctx, 10));
    let mut builder = Graph::builder(ctx);
    builder.copy(&pinned, &mut a)?;
    builder.copy(&a.view(..10), &mut b)?;
    builder.copy(&b.view(..1), &mut pinned.view_mut(..1))?;
    let graph = builder.build()?;
    for replays in 0..3 {
        let moved =
            [HostToDevice, DeviceToDevice, DeviceToHost].map(|kind| ctx.stats().bytes_moved(kind));
        assert_eq!(moved, [100 * replays, 10 * replays, replays]);
        ctx.stream().replay(&graph, (&mut pinned, &mut a, &mut b))?;
    }
    Ok(())
}

fn a_grid_that_the_driver_refuses_fails_the_build(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let mut values = DeviceBuffer::<f32>::zeros(ctx, 4);
    let mut builder = Graph::builder(ctx);
    let grid = Grid::new([1; 3], [1 << 20, 1, 1]);
    // SAFETY: the kernel keeps within the four values.
    unsafe { builder.launch(&kernels.scale, grid, (&mut values, 2.0_f32, 4_u32)) }?;
    assert_refused(builder.build(), ErrorKind::InvalidArgument, &["building a graph"]);
    Ok(ctx.stream().synchronize()?)
}

fn a_graphs_kernel_can_have_all_the_shared_memory(ctx: &Context) -> Outcome {
    let reverse = Kernels::load(ctx)?.module.expect("CUDA has modules").kernel("reverse")?;
    let mut model = noise::<u32>(15 * KIB, 1);
    let mut values = DeviceBuffer::from_slice(ctx, &model)?;
    let (mut builder, len) = (Graph::builder(ctx), model.len() as u32);
    let grid = Grid::new([1; 3], [256, 1, 1]).shared_bytes(4 * len);
    // SAFETY: the kernel keeps within `len` values, and has shared memory for as many.
    unsafe { builder.launch(&reverse, grid, (&mut values, len)) }?;
    ctx.stream().replay(&builder.build()?, &mut values)?;
    model.reverse();
    assert_same(&values.to_vec()?, &model, "reversed through 60 KiB");
    Ok(())
}

fn replays_leave_other_threads_work_on_the_stream_in_order(ctx: &Context) -> Outcome {
    let (kernels, stream, rounds) = (Kernels::load(ctx)?, ctx.stream(), scaled(500) as u32);
    let replay = || -> Outcome {
        let (source, mut target) = (DeviceBuffer::zeros(ctx, LEN), DeviceBuffer::zeros(ctx, LEN));
        let mut builder = Graph::builder(ctx);
        record_mix(&mut builder, &kernels, &source, &mut target, 1)?;
        builder.copy(&source.view(..1), &mut target.view_mut(..1))?;
        let graph = builder.build()?;
        Ok((0..rounds).try_for_each(|_| stream.replay(&graph, (&source, &mut target)))?)
    };
    let copy = || -> Outcome {
        let (mut buffer, mut seen) =
            (DeviceBuffer::zeros(ctx, LEN), PageLockedMemory::zeros(ctx, LEN));
        for round in 1..=rounds {
            stream.upload(&[round; LEN], &mut buffer)?;
            stream.copy(&buffer, &mut seen)?;
            assert_same(&seen, &[round; LEN], format_args!("round {round}"));
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads =
            [scope.spawn(replay), scope.spawn(copy), scope.spawn(replay), scope.spawn(copy)];
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
