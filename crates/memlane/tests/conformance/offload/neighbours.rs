//! A sleep or a wake harms no other memory of its context.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use memlane::Result;
use memlane::offload::Group;

use super::PAGED;
use crate::harness::*;

tests![
    a_sleep_waits_for_work_that_a_new_buffer_inherited.on(PAGED),
    a_second_sleep_leaves_addresses_that_another_thread_has_taken.on(&[Cpu]),
    a_wake_that_cannot_fit_takes_no_memory_from_another_thread.on(&[Cpu]),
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

/// Runs `work`, and `other` on another thread while `work` stands before one of its locks. `None` if it
/// has too few.
fn race<A, B: Send + 'static>(
    locks: usize,
    work: impl FnOnce() -> A,
    other: impl FnOnce() -> B + Send + 'static,
) -> Option<(A, B)> {
    let rival = Rc::new(RefCell::new(None));
    let started = Rc::clone(&rival);
    let meanwhile = Box::new(move || {
        let (end, ended) = mpsc::channel::<()>();
        *started.borrow_mut() = Some(thread::spawn(move || (other(), drop(end)).0));
        // It takes this long only if it waits for the stopped one.
        let _ = ended.recv_timeout(Duration::from_millis(100));
    });
    let own = testing::preempt(locks, meanwhile, work);
    rival.take().map(|rival| (own, rival.join().unwrap()))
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
        let (group, theirs) = (discarded(&ctx, &[4 * MIB])?.0, ctx.clone());
        let allocate = move || theirs.trim().and(DeviceBuffer::<u8>::try_zeros(&theirs, 4 * MIB));
        let Some((slept, buffer)) = race(locks, || group.sleep(), allocate) else {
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
        let theirs = ctx.clone();
        let allocate = move || DeviceBuffer::<u8>::try_zeros(&theirs, 4 * MIB).map(drop);
        let Some((woken, allocated)) = race(locks, || group.wake(), allocate) else {
            assert_ne!(locks, 0, "the wake was never stopped");
            break;
        };
        assert_refused(woken, ErrorKind::OutOfMemory, &["limit"]);
        allocated?;
    }
    assert_eq!(ctx.stats().cached_bytes, 4 * MIB, "the cache gave way for nothing");
    Ok(())
}
