//! A sleep or a wake harms no other memory of its context.

use memlane::Result;
use memlane::offload::Group;

use super::{CHUNK, PAGED};
use crate::harness::*;
use crate::preemption::beside;

tests![
    a_sleep_waits_for_work_that_a_new_buffer_inherited.on(PAGED),
    a_second_sleep_leaves_addresses_that_another_thread_has_taken.on(&[Cpu]),
    a_wake_that_cannot_fit_takes_no_memory_from_another_thread.on(&[Cpu]),
    a_wake_that_fails_waits_for_the_copy_that_ran_ahead.on_stand_in(&[]).when(is_full_size),
];

fn a_sleep_waits_for_work_that_a_new_buffer_inherited(ctx: &Context) -> Outcome {
    let (kernels, reader, data) = (Kernels::load(ctx)?, ctx.create_stream()?, noise::<u8>(KIB, 1));
    ctx.set_memory_limit(4 * MIB);
    for sleep in [Group::discard, Group::sleep] {
        let (group, mut read) = (Group::new(ctx)?, PageLockedMemory::<u8>::zeros(ctx, KIB));
        let mut dropped = DeviceBuffer::<u8>::try_zeros(&reader, 4 * MIB)?;
        reader.upload(&data, &mut dropped.view_mut(..KIB))?;
        (0..3).try_for_each(|_| kernels.delay(&reader))?;
        reader.copy(&dropped.view(..KIB), &mut read)?;
        drop(dropped);
        // SAFETY: nothing is read. The limit leaves it only the dropped buffer's pages.
        let _heir = unsafe { DeviceBuffer::<u8>::uninit(&group, 4 * MIB) }?;
        sleep(&group)?;
        assert_same(&read, &data, "the read of the dropped buffer");
    }
    Ok(())
}

/// A group that sleeps, with buffers of these sizes.
fn discarded(ctx: &Context, sizes: &[usize]) -> Result<(Group, Vec<DeviceBuffer<u8>>)> {
    let group = Group::new(ctx)?;
    let buffers = sizes.iter().map(|&bytes| DeviceBuffer::try_zeros(&group, bytes));
    let buffers = buffers.collect::<Result<_>>()?;
    group.discard().map(|()| (group, buffers))
}

fn a_second_sleep_leaves_addresses_that_another_thread_has_taken(ctx: &Context) -> Outcome {
    for locks in 0.. {
        let ctx = ctx.device().create_context()?;
        let group = discarded(&ctx, &[4 * MIB])?.0;
        let allocate = || ctx.trim().and(DeviceBuffer::<u8>::try_zeros(&ctx, 4 * MIB));
        let Some((slept, buffer)) = beside(locks, || group.sleep(), allocate) else {
            assert_ne!(locks, 0, "the sleep was never stopped");
            break;
        };
        let buffer = slept.and(buffer)?;
        assert_eq!(ctx.stats().reserved_bytes, 4 * MIB, "after {locks} locks");
        assert_eq!(buffer.view(..1).to_vec()?, [0]);
    }
    Ok(())
}

fn a_wake_that_cannot_fit_takes_no_memory_from_another_thread(ctx: &Context) -> Outcome {
    ctx.set_memory_limit(8 * MIB);
    // These lie in pages that are mapped one after the other.
    let (group, _buffers) = discarded(ctx, &[KIB, 4 * MIB])?;
    let _other = DeviceBuffer::<u8>::try_zeros(ctx, 4 * MIB)?;
    for locks in 0.. {
        let allocate = || DeviceBuffer::<u8>::try_zeros(ctx, 4 * MIB).map(drop);
        let Some((woken, allocated)) = beside(locks, || group.wake(), allocate) else {
            assert_ne!(locks, 0, "the wake was never stopped");
            break;
        };
        assert_refused(woken, ErrorKind::OutOfMemory, &["limit"]);
        allocated?;
    }
    assert_eq!(ctx.stats().cached_bytes, 4 * MIB, "the cache gave way for nothing");
    Ok(())
}

/// The first wait fails too, and must not be the last.
fn a_wake_that_fails_waits_for_the_copy_that_ran_ahead(ctx: &Context) -> Outcome {
    let (group, data) = (Group::new(ctx)?, noise::<u8>(3 * MIB / 2, 1));
    let mut buffer = DeviceBuffer::<u8>::try_zeros(&group, CHUNK + 3 * MIB)?;
    ctx.stream().upload(&data, &mut buffer.view_mut(CHUNK..CHUNK + data.len()))?;
    group.sleep()?;
    for calls in 0.. {
        testing::fail(ctx, None, calls, 4);
        let woken = group.wake();
        testing::clear_fault(ctx);
        // Freeing waits for every stream, so the stand-in runs what is left.
        drop(DeviceMemory::<u8>::try_zeros(ctx, 1)?);
        if woken.is_ok() {
            break;
        }
    }
    assert_same(&buffer.view(CHUNK..CHUNK + data.len()).to_vec()?, &data, "after the faults");
    Ok(())
}
