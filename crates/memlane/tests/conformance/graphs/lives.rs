//! A graph, its kernels and its memory can be dropped in any order, and its calls can fail.

use std::thread;

use super::{LEN, record_mix};
use crate::harness::*;

tests![
    a_replay_outlives_its_graph_kernels_and_source,
    a_graph_moves_between_threads_and_streams,
    a_fault_in_a_replay_is_device_lost_and_all_can_be_dropped.on(&[Cuda, Cpu]).unclean(),
    a_failed_build_or_replay_harms_nothing.on(&[Cuda, Cpu]),
];

fn a_replay_outlives_its_graph_kernels_and_source(ctx: &Context) -> Outcome {
    let (delays, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let source = DeviceBuffer::from_slice(ctx, &[2_u32; LEN])?;
    let mut target = DeviceBuffer::zeros(ctx, LEN);
    let mut builder = Graph::builder(ctx);
    record_mix(&mut builder, &Kernels::load(ctx)?, &source, &mut target, 3)?;
    let graph = builder.build()?;

    delays.delay(&slow)?;
    slow.replay(&graph, (&source, &mut target))?;
    drop(source);
    let next = DeviceBuffer::from_slice(ctx, &[9_u32; LEN])?;
    drop(graph);
    assert_same(&target.to_vec()?, &[5; LEN], "the result");
    assert_same(&next.to_vec()?, &[9; LEN], "a later buffer");
    Ok(())
}

fn a_graph_moves_between_threads_and_streams(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let (source, mut model) = (DeviceBuffer::from_slice(ctx, &[1_u32; LEN])?, [0; LEN]);
    let mut target = DeviceBuffer::zeros(ctx, LEN);
    let mut builder = Graph::builder(ctx);
    record_mix(&mut builder, &kernels, &source, &mut target, 0)?;
    let graph = thread::spawn(|| builder.build()).join().expect("the thread ends")?;
    for _ in 0..4 {
        let replay = || ctx.create_stream()?.replay(&graph, (&source, &mut target));
        thread::scope(|scope| scope.spawn(replay).join().expect("the thread ends"))?;
        mix(&[1; LEN], &mut model, 0);
    }
    assert_same(&target.to_vec()?, &model, "after four threads");
    Ok(())
}

fn a_fault_in_a_replay_is_device_lost_and_all_can_be_dropped(ctx: &Context) -> Outcome {
    let crash = Kernels::load(ctx)?.crash.expect("this backend can trap");
    let mut buffer = GrowableBuffer::<u8>::new(ctx, 8)?;
    buffer.resize(4)?;
    let mut builder = Graph::builder(ctx);
    // SAFETY: the kernel touches no memory.
    unsafe { builder.launch(&crash, Grid::linear(1), ()) }?;
    builder.fill(&mut buffer, 1)?;
    let graph = builder.build()?;
    let first = ctx.stream().replay(&graph, &mut buffer).and_then(|()| ctx.stream().synchronize());
    let later = [ctx.stream().replay(&graph, &mut buffer), buffer.resize(0), buffer.resize(8)];
    for outcome in [first].into_iter().chain(later) {
        assert_refused(outcome, ErrorKind::DeviceLost, &[]);
    }
    Ok(())
}

fn a_failed_build_or_replay_harms_nothing(ctx: &Context) -> Outcome {
    let mut buffer = DeviceBuffer::<u8>::zeros(ctx, 4);
    let mut build = || {
        let mut builder = Graph::builder(ctx);
        builder.fill(&mut buffer, 1).and_then(|()| builder.build())
    };
    testing::fail(ctx, Some(Call::Create), 0, 1);
    assert_refused(build(), ErrorKind::Driver, &["building a graph"]);
    let graph = build()?;

    testing::fail(ctx, Some(Call::Enqueue), 0, 1);
    assert_refused(ctx.stream().replay(&graph, &mut buffer), ErrorKind::Driver, &[]);
    assert_eq!(buffer.to_vec()?, [0; 4]);
    ctx.stream().replay(&graph, &mut buffer)?;
    assert_eq!(buffer.to_vec()?, [1; 4]);

    let releases = testing::count(ctx, Call::Release);
    drop(graph);
    assert!(testing::count(ctx, Call::Release) > releases, "the backend's graph was leaked");
    Ok(())
}
