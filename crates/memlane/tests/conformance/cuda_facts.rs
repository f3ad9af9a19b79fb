//! What the backend takes the driver to do. On a card these check the driver, and elsewhere that
//! the stand-in is as strict as it. Those that could harm a card run on the stand-in alone.

use memlane_core::driver::{CaptureMode, Driver, HostRegisterFlags, Pattern};

use crate::captures::during_a_capture;
use crate::cuda_driver::as_another_library;
use crate::harness::*;

tests![
    a_global_capture_bars_another_threads_allocation_unless_it_is_relaxed.on(&[Cuda]).unclean(),
    synchronizing_the_context_breaks_a_capture_even_when_relaxed.on(&[Cuda]).unclean(),
    freeing_waits_for_every_stream_and_unmapping_for_none.on(&[Cuda]).gated().isolated(),
    registrations_may_touch_but_not_overlap_and_no_copy_crosses_two.on(&[Cuda]),
    a_mapping_is_closed_until_it_is_opened_and_fatal_once_unmapped.on_stand_in(&[]),
];

const GRANULE: usize = 2 * MIB;

fn assert_breaks(device: &Device, call: impl FnOnce(Driver) -> memlane::Result<()>) {
    let outcome = during_a_capture(device, || {
        as_another_library(device, |driver| {
            assert_eq!(call(driver).unwrap_err().code(), Some(900));
            Ok(())
        })
    });
    let failure = outcome.unwrap_err().to_string();
    assert!(failure.contains("CAPTURE_INVALIDATED"), "{failure}");
}

fn a_global_capture_bars_another_threads_allocation_unless_it_is_relaxed(ctx: &Context) -> Outcome {
    // SAFETY: the allocation is new.
    let allocate = |driver: Driver| unsafe { driver.free(driver.alloc(MIB)?) };
    assert_breaks(ctx.device(), allocate);
    Driver::load()?.exchange_capture_mode(CaptureMode::Relaxed)?;
    during_a_capture(ctx.device(), || as_another_library(ctx.device(), |it| Ok(allocate(it)?)))
}

fn synchronizing_the_context_breaks_a_capture_even_when_relaxed(ctx: &Context) -> Outcome {
    Driver::load()?.exchange_capture_mode(CaptureMode::Relaxed)?;
    assert_breaks(ctx.device(), Driver::context_synchronize);
    Ok(())
}

/// Reserves a granule and maps memory behind it, which no card may use yet.
fn mapping(driver: Driver) -> memlane::Result<u64> {
    let address = driver.address_reserve(GRANULE)?;
    let memory = driver.physical_create(driver.current_device()?, GRANULE)?;
    // SAFETY: both are new.
    unsafe { driver.map(address, GRANULE, memory).and(driver.physical_release(memory)) }?;
    Ok(address)
}

fn freeing_waits_for_every_stream_and_unmapping_for_none(ctx: &Context) -> Outcome {
    let kernels = Kernels::load(ctx)?;
    // SAFETY: no work uses what is unmapped or freed.
    as_another_library(ctx.device(), |driver| unsafe {
        // The second byte keeps the driver's own page alive, so that the first is freed cheaply.
        let (address, [byte, _]) = (mapping(driver)?, [driver.alloc(1)?, driver.alloc(1)?]);
        let gate = kernels.gate(ctx.stream())?;
        driver.unmap(address, GRANULE)?;
        gate.assert_shut_and_open();

        (0..20).try_for_each(|_| kernels.delay(ctx.stream()))?;
        let event = ctx.stream().record()?;
        driver.free(byte)?;
        assert!(event.is_complete()?);
        Ok(())
    })
}

fn registrations_may_touch_but_not_overlap_and_no_copy_crosses_two(ctx: &Context) -> Outcome {
    let mut bytes = vec![0_u8; 200];
    let (start, flags) = (bytes.as_mut_ptr(), HostRegisterFlags::PORTABLE);
    // SAFETY: the ranges lie in the `Vec`, and are unregistered before it drops. No copy starts.
    as_another_library(ctx.device(), |driver| unsafe {
        let (stream, target) = (driver.stream_create()?, driver.alloc(200)?);
        driver.host_register(start, 100, flags)?;
        let overlap = driver.host_register(start.add(99), 101, flags);
        driver.host_register(start.add(100), 100, flags)?;
        let across = driver.copy_async(target, start as u64, 200, stream);
        driver.host_unregister(start).and(driver.host_unregister(start.add(100)))?;
        assert_refused(overlap, ErrorKind::AlreadyRegistered, &[]);
        assert_refused(across, ErrorKind::InvalidArgument, &[]);
        Ok(driver.free(target).and(driver.stream_destroy(stream))?)
    })
}

fn a_mapping_is_closed_until_it_is_opened_and_fatal_once_unmapped(ctx: &Context) -> Outcome {
    // SAFETY: the stand-in checks each address as its work runs.
    as_another_library(ctx.device(), |driver| unsafe {
        let (address, stream) = (mapping(driver)?, driver.stream_create()?);
        let fill = |bytes| driver.fill_async(address, Pattern::U8(1), bytes, stream);
        assert_refused(fill(1), ErrorKind::InvalidArgument, &[]);
        driver.allow_access(address, GRANULE, driver.current_device()?)?;
        assert_refused(fill(GRANULE + 1), ErrorKind::InvalidArgument, &[]);
        assert_refused(driver.unmap(address, MIB), ErrorKind::InvalidArgument, &[]);
        fill(GRANULE)?;
        driver.unmap(address, GRANULE)?;
        assert_refused(driver.stream_synchronize(stream), ErrorKind::DeviceLost, &["ILLEGAL"]);
        Ok(())
    })
}
