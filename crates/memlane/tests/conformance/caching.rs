//! What a pool keeps and when it gives that back, with drops that never wait.

use std::thread;
use std::time::{Duration, Instant};

use crate::harness::*;

const PAGED: &[BackendKind] = &[Cpu, Cuda];

tests![
    the_limits_and_the_free_memory_can_be_read,
    a_drop_waits_neither_for_its_own_work_nor_for_another_streams.gated().isolated(),
    dropping_pinned_memory_past_its_cache_does_not_wait.gated().isolated().when(is_full_size),
    busy_memory_goes_back_by_itself_once_its_work_has_ended.gated(),
    only_busy_memory_passes_the_cache_limit_and_a_loop_reuses_it.on(PAGED).gated(),
    a_drop_asks_the_driver_no_more_for_all_that_wait_before_it.gated().when(is_full_size),
    a_stream_does_not_inherit_a_dropped_streams_unfinished_work.gated(),
    an_allocation_does_not_wait_while_idle_memory_can_make_room.on(PAGED).gated(),
    a_large_buffer_that_is_dropped_once_goes_back_at_once.on(PAGED).when(is_full_size),
    a_loop_past_the_default_limit_stops_calling_the_driver.on(PAGED).when(is_full_size).isolated(),
    a_loop_that_runs_ahead_stops_calling_the_driver.on(PAGED).gated().when(is_full_size).isolated(),
    a_limit_that_was_set_holds_whatever_the_program_does,
    without_a_thread_the_cache_keeps_to_its_default_limit.on(&[Cpu]),
    the_cache_gives_way_to_any_call_that_lacks_memory.on_stand_in(&[]),
    the_cache_gives_way_to_another_context_on_a_full_card.on_stand_in(&[("STAND_IN_MEMORY", "64")]),
    a_full_card_serves_a_request_from_scattered_pages.on_stand_in(&[("STAND_IN_MEMORY", "64")]),
];

/// Waits for something that must happen with no further call but `stats`.
#[track_caller]
fn eventually(ctx: &Context, holds: impl Fn(Stats) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds(ctx.stats()) {
        assert!(Instant::now() < deadline, "{}", ctx.stats());
        thread::sleep(Duration::from_millis(5));
    }
}

/// A buffer with unfinished work on `stream`.
fn in_use(on: &impl AsRef<Stream>, stream: &Stream, bytes: usize) -> Outcome<DeviceBuffer<u8>> {
    let mut buffer = unwritten(on, bytes)?;
    stream.fill(&mut buffer.view_mut(bytes - 1..), 1)?;
    Ok(buffer)
}

fn driver_calls(ctx: &Context) -> u64 {
    let calls = [Call::Allocate, Call::Release, Call::Record, Call::Poll];
    calls.into_iter().map(|call| testing::count(ctx, call)).sum()
}

fn the_limits_and_the_free_memory_can_be_read(ctx: &Context) -> Outcome {
    let limits =
        || [ctx.memory_limit(), ctx.cache_limit(), ctx.pinned_limit(), ctx.staging_limit()];
    let total = ctx.device().total_memory();
    assert_eq!(limits(), [usize::MAX, total / 16, usize::MAX, 128 * MIB]);
    let _held = DeviceBuffer::<u8>::try_zeros(ctx, 4 * MIB)?;
    assert!((1..=total - 4 * MIB).contains(&ctx.free_memory()?));
    ctx.set_memory_limit(1);
    ctx.set_cache_limit(2);
    ctx.set_pinned_limit(3);
    ctx.set_staging_limit(MIB);
    assert_eq!(limits(), [1, 2, 3, MIB]);
    Ok(())
}

fn a_drop_waits_neither_for_its_own_work_nor_for_another_streams(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    ctx.set_cache_limit(0);
    // The second limit is too small for pages.
    for (limit, bytes) in [(usize::MAX, 64 * MIB), (MIB + 768 * KIB, 512 * KIB)] {
        ctx.set_memory_limit(limit);
        let idle = unwritten(ctx, bytes)?;
        let gate = kernels.gate(&slow)?;
        drop((idle, in_use(&slow, &slow, bytes)?, in_use(ctx, &slow, bytes)?));
        ctx.stream().synchronize()?;
        gate.assert_shut_and_open();
        ctx.trim()?;
    }
    Ok(())
}

fn dropping_pinned_memory_past_its_cache_does_not_wait(ctx: &Context) -> Outcome {
    let (kernels, large) =
        (Kernels::load(ctx)?, PageLockedMemory::<u8>::try_zeros(ctx, 520 * MIB)?);
    let gate = kernels.gate(ctx.stream())?;
    drop(large);
    gate.assert_shut_and_open();
    eventually(ctx, |stats| stats.pinned_bytes < 512 * MIB);
    Ok(())
}

fn busy_memory_goes_back_by_itself_once_its_work_has_ended(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    ctx.set_cache_limit(0);
    for home in [&slow, ctx.stream()] {
        let gate = kernels.gate(&slow)?;
        drop(in_use(home, &slow, 8 * MIB)?);
        assert_eq!(ctx.stats().reserved_bytes, 8 * MIB);
        gate.assert_shut_and_open();
        eventually(ctx, |stats| stats.reserved_bytes == 0);
    }
    Ok(())
}

fn only_busy_memory_passes_the_cache_limit_and_a_loop_reuses_it(ctx: &Context) -> Outcome {
    ctx.set_cache_limit(4 * MIB);
    let kernels = Kernels::load(ctx)?;
    let gate = kernels.gate(ctx.stream())?;
    for _ in 0..50 {
        drop([in_use(ctx, ctx.stream(), 10 * MIB)?, in_use(ctx, ctx.stream(), 40 * MIB)?]);
        assert_eq!(ctx.stats().reserved_bytes, 50 * MIB);
    }
    gate.assert_shut_and_open();
    ctx.stream().synchronize()?;
    assert!(ctx.stats().reserved_bytes <= 4 * MIB, "{}", ctx.stats());
    Ok(())
}

fn a_drop_asks_the_driver_no_more_for_all_that_wait_before_it(ctx: &Context) -> Outcome {
    let buffers = if ctx.device().backend() == Cpu { 8000 } else { 400 };
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    ctx.set_cache_limit(0);
    let _stranded = (0..8).map(|_| unwritten(ctx, MIB + 1)).collect::<Result<Vec<_>, _>>()?;
    let gate = kernels.gate(&slow)?;
    let used = (0..buffers).map(|_| in_use(ctx, &slow, 4 * KIB)).collect::<Outcome<Vec<_>>>()?;
    let before = driver_calls(ctx);
    drop(used);
    let calls = driver_calls(ctx) - before;
    assert!(calls < 4 * buffers, "{calls} calls for {buffers} drops");
    gate.assert_shut_and_open();
    slow.synchronize()?;
    assert_eq!(ctx.stats().cached_bytes, 0);
    Ok(())
}

fn a_stream_does_not_inherit_a_dropped_streams_unfinished_work(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    // The second request needs the dropped block's page and one more.
    for (dropped, wanted) in [(KIB, KIB), (MIB, 3 * MIB)] {
        let (slow, next) = (ctx.create_stream()?, ctx.create_stream()?);
        let gate = kernels.gate(&slow)?;
        drop((in_use(&slow, &slow, dropped)?, slow));
        drop(DeviceBuffer::<u8>::try_zeros(&next, wanted)?);
        next.synchronize()?;
        gate.assert_shut_and_open();
    }
    Ok(())
}

fn an_allocation_does_not_wait_while_idle_memory_can_make_room(ctx: &Context) -> Outcome {
    let (kernels, slow) = (Kernels::load(ctx)?, ctx.create_stream()?);
    let mut growable = GrowableBuffer::<u8>::new(ctx, 8 * MIB)?;
    ctx.set_memory_limit(40 * MIB);
    let made = (0..16).map(|_| unwritten(ctx, 2 * MIB)).collect::<Result<Vec<_>, _>>()?;
    let gate = kernels.gate(&slow)?;
    drop(in_use(&slow, &slow, 8 * MIB)?);
    let _kept: Vec<_> = made.into_iter().step_by(2).collect();
    let _joined = DeviceBuffer::<u8>::try_zeros(ctx, 8 * MIB)?;
    growable.resize(8 * MIB)?;
    ctx.stream().synchronize()?;
    gate.assert_shut_and_open();
    Ok(())
}

/// Twice what is cached by default.
fn large(ctx: &Context) -> usize {
    2 * ctx.cache_limit()
}

fn a_large_buffer_that_is_dropped_once_goes_back_at_once(ctx: &Context) -> Outcome {
    let buffer = in_use(ctx, ctx.stream(), large(ctx))?;
    ctx.stream().synchronize()?;
    drop(buffer);
    assert_eq!(ctx.stats().reserved_bytes, 0);
    Ok(())
}

/// Takes and drops more than the default limit, in `parts` buffers of several sizes.
fn step(ctx: &Context, parts: usize) -> Outcome {
    let size = |part| large(ctx) / parts + part * 300 * KIB;
    let buffers = (0..parts).map(|part| in_use(ctx, ctx.stream(), size(part)));
    buffers.collect::<Outcome<Vec<_>>>().map(drop)
}

fn a_loop_past_the_default_limit_stops_calling_the_driver(ctx: &Context) -> Outcome {
    for parts in [1, 25] {
        let ctx = ctx.device().create_context()?;
        let steps = |count| {
            (0..count).try_for_each(|_| {
                step(&ctx, parts).and_then(|()| Ok(ctx.stream().synchronize()?))
            })
        };
        steps(3)?;
        let (before, start) = (driver_calls(&ctx), Instant::now());
        // For longer than it takes unused memory to count as idle.
        while start.elapsed() < Duration::from_secs(if parts == 1 { 3 } else { 0 }) {
            steps(1)?;
            thread::sleep(Duration::from_millis(20));
        }
        steps(9)?;
        let last_step = Instant::now();
        steps(1)?;
        assert_eq!(driver_calls(&ctx), before, "with {parts} buffers");

        // Small allocations do not keep the large ones' memory.
        let limit = ctx.cache_limit();
        eventually(&ctx, |stats| unwritten(&ctx, 20 * MIB).is_ok() && stats.cached_bytes <= limit);
        assert!(last_step.elapsed() > Duration::from_secs(1), "it was not kept for long");
    }
    Ok(())
}

fn a_loop_that_runs_ahead_stops_calling_the_driver(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    let gate = kernels.gate(ctx.stream())?;
    (0..3).try_for_each(|_| step(ctx, 5))?;
    let before = ctx.stats();
    (0..10).try_for_each(|_| step(ctx, 5))?;
    let after = ctx.stats();
    assert_eq!(
        (after.driver_allocations, after.reserved_bytes),
        (before.driver_allocations, before.reserved_bytes)
    );
    assert!(after.reserved_bytes < after.peak_bytes + after.peak_bytes / 4, "{after}");
    gate.assert_shut_and_open();
    Ok(())
}

fn a_limit_that_was_set_holds_whatever_the_program_does(ctx: &Context) -> Outcome {
    ctx.set_cache_limit(4 * MIB);
    for _ in 0..8 {
        drop(unwritten(ctx, 20 * MIB)?);
        assert!(ctx.stats().reserved_bytes <= 4 * MIB, "{}", ctx.stats());
    }
    Ok(())
}

fn without_a_thread_the_cache_keeps_to_its_default_limit(ctx: &Context) -> Outcome {
    testing::refuse_threads(true);
    for _ in 0..4 {
        step(ctx, 1)?;
        ctx.stream().synchronize()?;
        assert_eq!(ctx.stats().reserved_bytes, 0);
    }
    testing::refuse_threads(false);
    Ok(())
}

fn the_cache_gives_way_to_any_call_that_lacks_memory(ctx: &Context) -> Outcome {
    let mut wide = DeviceBuffer::<[u8; 3]>::zeros(ctx, 8);
    let lacking = |prefix, action: &mut dyn FnMut() -> memlane::Result<()>| -> Outcome {
        drop(in_use(ctx, ctx.stream(), 8 * MIB)?);
        let status = memlane_sys::driver::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        stand_in::fail(stand_in::Fault { prefix, skip: 0, times: 1, status });
        action().map_err(|error| error.context(prefix))?;
        assert!(ctx.stats().cached_bytes < 8 * MIB, "{prefix}");
        Ok(())
    };
    lacking("cuStreamCreate", &mut || ctx.create_stream().map(drop))?;
    lacking("cuModuleLoad", &mut || ctx.stream().fill(&mut wide, [1, 2, 3]))?;
    assert_eq!(wide.to_vec()?, [[1, 2, 3]; 8]);
    lacking("cuModuleLoad", &mut || Kernels::load(ctx).map(drop))?;
    lacking("cuGraphInstantiate", &mut || {
        let mut builder = Graph::builder(ctx);
        builder.fill(&mut wide, [0; 3])?;
        builder.build().map(drop)
    })?;
    lacking("cuArray", &mut || Array::<f32, Ix2>::try_zeros(ctx, Ix2::from((4, 4))).map(drop))?;
    lacking("cuMemHostRegister", &mut || RegisteredMemory::try_new(ctx, &mut [0_u8; 9]).map(drop))?;
    lacking("cuEventCreate", &mut || {
        (0..64).map(|_| ctx.stream().record()).collect::<Result<Vec<_>, _>>().map(drop)
    })
}

fn the_cache_gives_way_to_another_context_on_a_full_card(ctx: &Context) -> Outcome {
    let other = ctx.device().create_context()?;
    other.set_cache_limit(usize::MAX);
    drop(in_use(&other, other.stream(), 60 * MIB)?);
    assert_eq!(ctx.free_memory()?, 4 * MIB);
    let _buffer = DeviceBuffer::<u8>::try_zeros(ctx, 60 * MIB)?;
    assert_eq!(other.stats().reserved_bytes, 0);
    Ok(())
}

fn a_full_card_serves_a_request_from_scattered_pages(ctx: &Context) -> Outcome {
    ctx.set_cache_limit(usize::MAX);
    let made = (0..32).map(|_| in_use(ctx, ctx.stream(), 2 * MIB));
    let kept: Vec<_> = made.collect::<Outcome<Vec<_>>>()?.into_iter().step_by(2).collect();
    let _joined = DeviceBuffer::<u8>::try_zeros(&ctx.create_stream()?, 32 * MIB)?;
    assert_refused(
        unwritten(ctx, 1),
        ErrorKind::OutOfMemory,
        &["cached 0", "free 0", "OUT_OF_MEMORY"],
    );
    for buffer in kept {
        assert_eq!(buffer.view(2 * MIB - 1..).to_vec()?, [1]);
    }
    Ok(())
}
