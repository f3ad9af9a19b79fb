//! memlane as another user of the CUDA driver sees it.

use memlane_core::driver::{
    CaptureMode, CaptureStatus, Driver, HostAllocFlags, Stream as RawStream,
};

use crate::harness::*;

tests![
    pinned_memory_is_not_write_combined.on(&[Cuda]),
    another_librarys_pinned_memory_is_page_locked.on(&[Cuda]),
    another_librarys_memory_and_current_context_are_left_alone.on(&[Cuda]).isolated(),
    lone_short_transfers_work_with_or_without_a_current_context.on(&[Cuda]),
    waits_go_on_during_another_librarys_capture_and_spare_it.on(&[Cuda]).isolated(),
];

/// Runs `work` as a library would that holds the card's primary context and has made it current.
pub(crate) fn as_another_library(device: &Device, work: impl FnOnce(Driver) -> Outcome) -> Outcome {
    let driver = Driver::load()?;
    let card = driver.device(device.index() as u32)?;
    let primary = driver.primary_context_retain(card)?;
    // SAFETY: the context is held until the guard has dropped.
    let current = unsafe { driver.enter(primary) }?;
    work(driver)?;
    assert_eq!(driver.current_context()?, Some(primary));
    drop(current);
    // SAFETY: this is the reference taken above.
    Ok(unsafe { driver.primary_context_release(card) }?)
}

/// The host reads write-combined memory many times more slowly than a `Vec`.
fn pinned_memory_is_not_write_combined(ctx: &Context) -> Outcome {
    let mut pinned = PageLockedMemory::<u8>::zeros(ctx, 4 * MIB);
    as_another_library(ctx.device(), |driver| {
        let mut flags = 0;
        // SAFETY: the address is of pinned memory, and `flags` can be written.
        let status =
            unsafe { driver.table().cuMemHostGetFlags(&mut flags, pinned.as_mut_ptr().cast()) };
        driver.check("cuMemHostGetFlags", status)?;
        assert_eq!(flags & memlane_sys::driver::CU_MEMHOSTALLOC_WRITECOMBINED, 0);
        Ok(())
    })
}

fn another_librarys_pinned_memory_is_page_locked(ctx: &Context) -> Outcome {
    as_another_library(ctx.device(), |driver| {
        let start = driver.host_alloc(4096, HostAllocFlags::PORTABLE)?;
        // SAFETY: the bytes are ours until they are freed, and are set before they are read.
        unsafe {
            start.write_bytes(7, 4096);
            let bytes = std::slice::from_raw_parts_mut(start, 4096);
            assert_eq!(bytes.memory_type(), MemoryType::PageLocked);
            assert!(RegisteredMemory::try_new(ctx, bytes).is_err());
            assert_eq!(DeviceBuffer::from_slice(ctx, bytes)?.to_vec()?, bytes);
            Ok(driver.host_free(start)?)
        }
    })
}

fn lone_short_transfers_work_with_or_without_a_current_context(ctx: &Context) -> Outcome {
    let round_trips = |seed| {
        let mut buffer = DeviceBuffer::zeros(ctx, 5 * MIB);
        ctx.stream().synchronize()?;
        // Some of these lie across two of the pool's pages.
        for middle in (1..5).map(|at| at * MIB) {
            let (data, mut back) = (noise::<u8>(20_000, seed), vec![0; 20_000]);
            let mut part = buffer.view_mut(middle - 10_000..middle + 10_000);
            std::thread::sleep(std::time::Duration::from_millis(3));
            ctx.stream().upload(&data, &mut part)?;
            std::thread::sleep(std::time::Duration::from_millis(3));
            ctx.stream().download(&part, &mut back)?;
            assert_same(&back, &data, "the round trip");
        }
        assert_eq!(ctx.stats().staging_bytes, 0);
        Ok(())
    };
    round_trips(1)?;
    assert_eq!(Driver::load()?.current_context()?, None);
    as_another_library(ctx.device(), |_| round_trips(2))
}

fn use_everything(device: &Device) -> Outcome {
    let ctx = device.create_context()?;
    let (kernels, stream) = (Kernels::load(&ctx)?, ctx.create_stream()?);
    for kind in Kind::ALL {
        let mut memory = kind.holding(ctx.stream(), &[1; 100])?;
        kernels.mix(&stream, &DeviceBuffer::zeros(&ctx, 100), &mut memory.all_mut(), 100, 0)?;
        assert_eq!(memory.read()?, [3; 100]);
    }
    Ok(ctx.trim()?)
}

fn another_librarys_memory_and_current_context_are_left_alone(ctx: &Context) -> Outcome {
    use_everything(ctx.device())?;
    assert_eq!(Driver::load()?.current_context()?, None);
    as_another_library(ctx.device(), |driver| {
        let (theirs, mut back) = (noise::<u8>(1000, 1), [0; 1000]);
        let address = driver.alloc(1000)?;
        // SAFETY: the three ranges are 1000 live bytes, and each copy is waited for.
        unsafe {
            driver.upload_async(address, theirs.as_ptr(), 1000, RawStream::PER_THREAD)?;
            driver.context_synchronize()?;
            use_everything(ctx.device())?;
            driver.download_async(back.as_mut_ptr(), address, 1000, RawStream::PER_THREAD)?;
            driver.context_synchronize()?;
            driver.free(address)?;
        }
        assert_same(&back, &theirs, "the other library's memory");
        Ok(())
    })
}

fn waits_go_on_during_another_librarys_capture_and_spare_it(ctx: &Context) -> Outcome {
    let (expected, mut data) = (noise::<u8>(MIB, 1), vec![0; MIB]);
    let buffer = DeviceBuffer::from_slice(ctx, &expected)?;
    let mut pinned = PageLockedMemory::zeros(ctx, MIB);
    let mut borrowed = RegisteredMemory::new(ctx, &mut data);
    ctx.stream().synchronize()?;
    as_another_library(ctx.device(), |driver| {
        let theirs = driver.stream_create()?;
        // SAFETY: the stream and the graph are ours until they are destroyed, and hold no work.
        unsafe {
            driver.begin_capture(theirs, CaptureMode::Global)?;
            ctx.stream().copy(&buffer, &mut borrowed)?;
            ctx.stream().copy(&buffer, &mut pinned)?;
            ctx.stream().record()?.synchronize()?;
            assert_eq!(driver.capture_status(theirs)?, CaptureStatus::Active);
            driver.graph_destroy(driver.end_capture(theirs)?)?;
            Ok(driver.stream_destroy(theirs)?)
        }
    })?;
    assert_same(&borrowed[..], &expected, "the borrowed memory");
    assert_same(&pinned[..], &expected, "the pinned memory");
    Ok(())
}
