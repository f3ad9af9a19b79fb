//! What reaches the driver. Ordering must cost nothing until a second stream needs it.

use crate::harness::*;

tests![
    one_stream_records_and_waits_for_no_events,
    streams_that_share_nothing_use_no_events,
    a_dependency_costs_one_event_and_one_wait,
    a_cached_allocation_makes_no_call,
    host_access_with_nothing_pending_makes_no_call,
];

/// The calls that `work` makes, leaving out the kinds that it does not make.
fn calls(ctx: &Context, work: impl FnOnce() -> Outcome) -> Outcome<Vec<(Call, u64)>> {
    let before = CALLS.map(|call| (call, testing::count(ctx, call)));
    work()?;
    let made = before.map(|(call, before)| (call, testing::count(ctx, call) - before));
    Ok(made.into_iter().filter(|&(_, count)| count > 0).collect())
}

#[track_caller]
fn assert_no_events(made: &[(Call, u64)]) {
    let events = [Call::Record, Call::WaitForEvent, Call::Poll, Call::SynchronizeEvent];
    assert!(made.iter().any(|(call, _)| *call == Call::Enqueue), "{made:?}");
    assert!(!made.iter().any(|(call, _)| events.contains(call)), "{made:?}");
}

/// Allocates, fills, launches, copies, reads and drops, all on `stream`.
fn everyday_work(kernels: &Kernels, stream: &Stream) -> Outcome {
    let mut result = DeviceBuffer::<u32>::zeros(stream, 500);
    for round in 0..scaled(64).max(2) {
        let mut input = DeviceBuffer::zeros(stream, 500);
        stream.fill(&mut input.view_mut(round..), 1)?;
        kernels.mix(stream, &input, &mut result, 500, 0)?;
    }
    let mut pinned = PageLockedMemory::zeros(stream, 500);
    stream.copy(&result, &mut pinned)?;
    assert_ne!(pinned[499], 0);
    Ok(stream.synchronize()?)
}

fn one_stream_records_and_waits_for_no_events(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    assert_no_events(&calls(ctx, || everyday_work(&kernels, ctx.stream()))?);
    Ok(())
}

fn streams_that_share_nothing_use_no_events(ctx: &Context) -> Outcome {
    let streams = [ctx.create_stream()?, ctx.create_stream()?];
    let mut buffers = streams.each_ref().map(|stream| DeviceBuffer::<u32>::zeros(stream, 100));
    let made = calls(ctx, || {
        for value in 0..20 {
            for (stream, buffer) in streams.iter().zip(&mut buffers) {
                stream.fill(buffer, value)?;
            }
        }
        Ok(())
    })?;
    assert_eq!(made, [(Call::Enqueue, 40)]);
    Ok(())
}

fn a_dependency_costs_one_event_and_one_wait(ctx: &Context) -> Outcome {
    let other = ctx.create_stream()?;
    let (source, mut target) = (DeviceBuffer::<u8>::zeros(ctx, 9), DeviceBuffer::zeros(&other, 9));
    let made = calls(ctx, || Ok((0..5).try_for_each(|_| other.copy(&source, &mut target))?))?;
    assert_eq!(made, [(Call::Enqueue, 5), (Call::Record, 1), (Call::WaitForEvent, 1)]);
    Ok(())
}

fn a_cached_allocation_makes_no_call(ctx: &Context) -> Outcome {
    drop((DeviceBuffer::<u8>::zeros(ctx, 5000), PageLockedMemory::<u8>::zeros(ctx, 5000)));
    let made = calls(ctx, || {
        // SAFETY: nothing is read.
        drop(unsafe { DeviceBuffer::<u8>::uninit(ctx, 5000) }?);
        drop(PageLockedMemory::<u8>::try_zeros(ctx, 5000)?);
        Ok(())
    })?;
    assert_eq!(made, []);
    Ok(())
}

fn host_access_with_nothing_pending_makes_no_call(ctx: &Context) -> Outcome {
    for kind in Kind::HOST {
        let mut memory = kind.zeros::<u32>(ctx.stream(), 10)?;
        ctx.stream().fill(&mut memory.all_mut(), 1)?;
        memory.host_mut()?;
        let made = calls(ctx, || {
            memory.host_mut()?.unwrap()[3] += 1;
            assert_eq!(memory.host()?.unwrap()[3], 2);
            Ok(())
        })?;
        assert_eq!(made, [], "{kind:?}");
    }
    Ok(())
}
