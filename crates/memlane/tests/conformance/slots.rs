//! Staging's pinned slots: when a transfer needs none, and what is left of them after a shortage.

use std::time::{Duration, Instant};
use std::{mem, thread};

use crate::harness::*;

tests![
    a_slice_of_pinned_memory_is_not_staged,
    a_slice_of_a_registered_vec_is_not_staged.on(&[Cuda]),
    a_forgotten_registration_of_a_borrowed_slice_is_not_trusted.unclean(),
    a_short_upload_of_pinned_memory_does_not_wait_for_its_stream.gated(),
    a_short_upload_of_pinned_memory_does_not_wait_for_another_stream.gated(),
    an_upload_of_up_to_four_mebibytes_does_not_wait_for_its_stream.gated().when(is_unwatched),
    a_download_into_a_slice_that_another_library_partly_registered_works.on(&[Cuda]),
    synchronize_waits_for_what_follows_an_unstaged_copy,
    a_burst_of_small_uploads_leaves_slots_for_large_ones.gated().when(is_unwatched),
    slots_over_the_limit_go_once_the_shortage_is_over.gated(),
];

fn unstaged_round_trip(ctx: &Context, pinned: &mut [u8]) -> Outcome {
    let (data, middle) = (pinned.to_vec(), 4097..pinned.len() - 3);
    let mut buffer = DeviceBuffer::zeros(ctx, middle.len());
    ctx.stream().synchronize()?;
    ctx.stream().upload(&pinned[middle.clone()], &mut buffer)?;
    pinned[middle.clone()].fill(0);
    ctx.stream().download(&buffer, &mut pinned[middle.clone()])?;
    assert_same(pinned, &data, "the round trip");
    assert_eq!(ctx.stats().staging_bytes, 0);
    assert_eq!(ctx.stats().bytes_moved(MemoryCopyKind::DeviceToHost), middle.len() as u64);
    Ok(())
}

fn a_slice_of_pinned_memory_is_not_staged(ctx: &Context) -> Outcome {
    [MIB / 8, 5 * MIB].into_iter().try_for_each(|bytes| {
        let ctx = &ctx.device().create_context()?;
        unstaged_round_trip(ctx, &mut PageLockedMemory::from_slice(ctx, &noise::<u8>(bytes, 1))?)
    })
}

fn a_slice_of_a_registered_vec_is_not_staged(ctx: &Context) -> Outcome {
    unstaged_round_trip(ctx, &mut RegisteredMemory::from_vec(ctx, noise::<u8>(MIB, 2))?)
}

fn a_forgotten_registration_of_a_borrowed_slice_is_not_trusted(ctx: &Context) -> Outcome {
    // On one thread, CUDA's own staging would get such a slice, and copy the pages that were registered.
    ctx.set_staging_threads(1);
    let (expected, data) = (noise::<u8>(2 * MIB, 3), noise::<u8>(2 * MIB, 3).leak());
    mem::forget(RegisteredMemory::try_new(ctx, &mut data[MIB / 2..3 * MIB / 2])?);
    for part in [0..MIB, MIB / 2..3 * MIB / 2, MIB..2 * MIB, 0..2 * MIB] {
        let mut buffer = DeviceBuffer::zeros(ctx, part.len());
        for is_upload in [true, false] {
            ctx.stream().synchronize()?;
            ctx.trim()?;
            if is_upload {
                ctx.stream().upload(&data[part.clone()], &mut buffer)?;
                data[part.clone()].fill(0);
            } else {
                ctx.stream().download(&buffer, &mut data[part.clone()])?;
            }
            assert!(ctx.stats().staging_bytes > 0, "{part:?} was not staged");
        }
        assert_same(data, &expected, "the round trip");
    }
    Ok(())
}

/// Uploads on the context's stream, to a buffer that `stalled` writes first.
fn upload_behind(ctx: &Context, stalled: &Stream) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u8>(MIB, 4));
    let mut pinned = PageLockedMemory::from_slice(ctx, &data)?;
    let mut buffer = DeviceBuffer::zeros(ctx, data.len());
    ctx.stream().synchronize()?;
    let gate = kernels.gate(stalled)?;
    stalled.fill(&mut buffer, 9)?;
    ctx.stream().upload(&pinned[..], &mut buffer)?;
    pinned.as_mut_slice().fill(0);
    gate.assert_shut_and_open();
    assert_same(&buffer.to_vec()?, &data, "the upload");
    Ok(())
}

fn a_short_upload_of_pinned_memory_does_not_wait_for_its_stream(ctx: &Context) -> Outcome {
    upload_behind(ctx, ctx.stream())
}

fn a_short_upload_of_pinned_memory_does_not_wait_for_another_stream(ctx: &Context) -> Outcome {
    upload_behind(ctx, &ctx.create_stream()?)
}

fn an_upload_of_up_to_four_mebibytes_does_not_wait_for_its_stream(ctx: &Context) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u8>(MIB + 1, 4).repeat(4));
    let mut buffer = DeviceBuffer::from_slice(ctx, &data)?;
    for threads in [1, 16] {
        ctx.set_staging_threads(threads);
        for len in [MIB + 1, 3 * MIB / 2, 3 * MIB, 4 * MIB] {
            ctx.stream().synchronize()?;
            let (gate, mut target) = (kernels.gate(ctx.stream())?, buffer.view_mut(..len));
            ctx.stream().fill(&mut target, 9)?;
            ctx.stream().upload(&data[..len], &mut target)?;
            gate.assert_shut_and_open();
            assert_same(&buffer.to_vec()?, &data, len);
        }
    }
    Ok(())
}

fn synchronize_waits_for_what_follows_an_unstaged_copy(ctx: &Context) -> Outcome {
    let (stream, pinned) = (ctx.stream(), PageLockedMemory::<u8>::zeros(ctx, MIB));
    let mut buffer = DeviceBuffer::zeros(ctx, MIB);
    stream.synchronize()?;
    stream.upload(&pinned[..], &mut buffer)?;
    let event = stream.record()?;
    stream.synchronize()?;
    assert!(event.is_complete()?);

    for fills in [false, true] {
        stream.upload(&pinned[..], &mut buffer)?;
        if fills {
            stream.fill(&mut buffer, 1)?;
        }
        let waits = testing::count(ctx, Call::SynchronizeQueue);
        stream.synchronize()?;
        let must_wait = fills || ctx.device().backend() != Cuda;
        assert_eq!(testing::count(ctx, Call::SynchronizeQueue) - waits, u64::from(must_wait));
    }
    Ok(())
}

/// On one thread, CUDA's own staging is tried first, and refuses such a slice.
fn a_download_into_a_slice_that_another_library_partly_registered_works(ctx: &Context) -> Outcome {
    use memlane_core::driver::{Driver, HostRegisterFlags};

    ctx.set_staging_threads(1);
    let data = noise::<u8>(2 * MIB, 5);
    let (buffer, mut back) = (DeviceBuffer::from_slice(ctx, &data)?, vec![0_u8; data.len()]);
    ctx.stream().synchronize()?;
    let driver = Driver::load()?;
    let card = driver.device(ctx.device().index() as u32)?;
    // SAFETY: `ctx` holds the primary context too, and the registration ends before the `Vec` does.
    unsafe {
        let _current = driver.enter(driver.primary_context_retain(card)?)?;
        driver.host_register(back.as_mut_ptr(), MIB, HostRegisterFlags::PORTABLE)?;
        let downloaded = ctx.stream().download(&buffer, &mut back);
        driver.host_unregister(back.as_mut_ptr())?;
        driver.primary_context_release(card).and(downloaded)?;
    }
    assert_same(&back, &data, "the download");
    Ok(())
}

/// Makes `each` uploads of 64 KiB on each of `streams`, while none of them moves.
fn burst(
    ctx: &Context,
    streams: usize,
    each: usize,
    meanwhile: impl FnOnce() -> Outcome,
) -> Outcome {
    let (kernels, data) = (Kernels::load(ctx)?, noise::<u8>(64 * KIB + each, 6));
    let mut stalled = Vec::new();
    for _ in 0..streams {
        let stream = ctx.create_stream()?;
        stalled.push((DeviceBuffer::zeros(&stream, 64 * KIB), stream));
    }
    // One gate holds them all, since a card has few hardware queues for kernels that never end.
    let gate = kernels.gate(&stalled[0].1)?;
    let opened = stalled[0].1.record()?;
    for (buffer, stream) in &mut stalled {
        stream.wait_for(&opened)?;
        (0..each).try_for_each(|turn| stream.upload(&data[turn..][..64 * KIB], buffer))?;
    }
    meanwhile()?;
    gate.assert_shut_and_open();
    for (buffer, stream) in &stalled {
        stream.synchronize()?;
        let mut back = PageLockedMemory::zeros(ctx, buffer.len());
        stream.copy(buffer, &mut back)?;
        assert_same(&back, &data[each - 1..][..64 * KIB], "the last small upload");
    }
    Ok(())
}

/// The copies that a long upload is cut into. Slots that are too small show as more of them.
fn copies_for_a_long_upload(ctx: &Context, data: &[u8]) -> Result<u64, Failure> {
    let mut buffer = DeviceBuffer::zeros(ctx, data.len());
    let before = testing::count(ctx, Call::Enqueue);
    ctx.stream().upload(data, &mut buffer)?;
    ctx.stream().synchronize()?;
    Ok(testing::count(ctx, Call::Enqueue) - before)
}

fn a_burst_of_small_uploads_leaves_slots_for_large_ones(ctx: &Context) -> Outcome {
    // With this few, the size of a batch does not depend on how busy the host is.
    ctx.set_staging_threads(2);
    let data = vec![7_u8; 64 * MIB];
    let before = copies_for_a_long_upload(ctx, &data)?;
    ctx.trim()?;
    burst(ctx, 10, 200, || {
        assert!((125 * MIB..=128 * MIB).contains(&ctx.stats().staging_bytes), "{}", ctx.stats());
        Ok(())
    })?;
    let pinned = ctx.stats().pinned_driver_allocations;
    assert_eq!(copies_for_a_long_upload(ctx, &data)?, before);
    assert_eq!(ctx.stats().pinned_driver_allocations, pinned);
    assert!(ctx.stats().staging_bytes <= 128 * MIB, "{}", ctx.stats());
    Ok(())
}

fn slots_over_the_limit_go_once_the_shortage_is_over(ctx: &Context) -> Outcome {
    ctx.set_staging_limit(256 * KIB);
    burst(ctx, 7, 1, || {
        assert_eq!(ctx.stats().staging_bytes, 7 * 64 * KIB);
        Ok(())
    })?;
    assert_eq!(DeviceBuffer::from_slice(ctx, &[1_u8, 2])?.to_vec()?, [1, 2]);
    let start = Instant::now();
    while ctx.stats().staging_bytes > 256 * KIB {
        assert!(start.elapsed() < Duration::from_secs(20), "{}", ctx.stats());
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
