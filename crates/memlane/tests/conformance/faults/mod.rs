//! Failures of every backend call, of the system, and of the user's own closures.

mod driver;
pub(crate) mod scenarios;

use std::{fs, mem, panic};

use crate::harness::*;
use scenarios::{SCENARIOS, Scenario};

tests![
    any_one_call_may_fail_and_be_tried_again_with_no_leak,
    a_failed_wait_or_release_at_worst_leaks.unclean(),
    calls_that_keep_failing_give_an_error_and_no_worse.unclean(),
    transfers_go_on_when_no_worker_can_start,
    a_stream_whose_thread_cannot_start_is_an_error.on(&[Cpu]),
    pinned_memory_is_still_had_when_registering_is_refused,
    a_refused_registration_leaves_the_memory_plain,
    a_failed_wait_leaves_no_borrowed_memory_registered,
    a_panic_in_a_progress_report_reaches_the_caller_and_leaks_nothing,
    a_panic_in_a_batchs_iterator_moves_nothing,
    a_kernel_whose_captures_panic_as_they_drop_ends_no_thread.on(&[Cpu]).unclean(),
];

/// After one of these fails, nothing shows that the memory may be freed, so it is not.
const MAY_LEAK: [Call; 3] = [Call::Release, Call::SynchronizeEvent, Call::SynchronizeQueue];

/// Runs `scenario` on a new context with a fault, and returns whether the fault had failures left.
fn run_with_fault(
    device: &Device,
    scenario: &Scenario,
    call: Option<Call>,
    skip: u64,
    times: u64,
) -> Outcome<bool> {
    let what = format!("{}, where {call:?} fails after {skip}", scenario.name);
    let ctx = device.create_context()?;
    if device.backend() == Cpu {
        testing::schedule_adversarially(&ctx, skip);
    }
    testing::fail(&ctx, call, skip, times);
    let outcome = panic::catch_unwind(|| (scenario.run)(&ctx));
    let unspent = testing::clear_fault(&ctx);
    match outcome.map_err(|_| Failure(format!("{what}: it panicked")))? {
        Err(error) if times > 1 && error.to_string().contains("injected") => {
            (scenario.run)(&ctx).map_err(|error| error.context(format!("after {what}")))?;
        }
        outcome => outcome.map_err(|error| error.context(&what))?,
    }
    if call.is_some_and(|call| !MAY_LEAK.contains(&call)) {
        ctx.trim()?;
        let stats = ctx.stats();
        let held =
            [stats.live_bytes, stats.reserved_bytes, stats.pinned_live_bytes, stats.pinned_bytes];
        assert_eq!(held, [0; 4], "{what}:\n{stats}");
    }
    Ok(unspent)
}

/// Fails the first call of each kind, then the second, and so on, until a scenario makes no more.
fn fail_each_in_turn(device: &Device, calls: impl Iterator<Item = Call> + Clone) -> Outcome {
    let mut reached = 0;
    for scenario in SCENARIOS {
        for call in calls.clone() {
            // How often a waiting thread polls is a matter of timing, and has no bound.
            let most = if call == Call::Poll { 6 } else { scaled(256).max(2) as u64 };
            for skip in 0..most {
                if run_with_fault(device, scenario, Some(call), skip, 1)? {
                    break;
                }
                reached += 1;
            }
        }
    }
    assert!(reached > SCENARIOS.len(), "only {reached} faults were reached");
    Ok(())
}

fn any_one_call_may_fail_and_be_tried_again_with_no_leak(ctx: &Context) -> Outcome {
    fail_each_in_turn(ctx.device(), CALLS.into_iter().filter(|call| !MAY_LEAK.contains(call)))
}

fn a_failed_wait_or_release_at_worst_leaks(ctx: &Context) -> Outcome {
    fail_each_in_turn(ctx.device(), MAY_LEAK.into_iter())
}

fn calls_that_keep_failing_give_an_error_and_no_worse(ctx: &Context) -> Outcome {
    // Each leak holds pinned memory until the process ends, so a real device gets fewer turns.
    let stride = if ctx.device().backend() == Cpu { 1 } else { 7 };
    for scenario in SCENARIOS {
        let counted = ctx.device().create_context()?;
        let count = || CALLS.iter().map(|&call| testing::count(&counted, call)).sum::<u64>();
        count();
        (scenario.run)(&counted)?;
        let calls = count() - testing::count(&counted, Call::Poll);
        for skip in (0..calls).step_by(stride) {
            run_with_fault(ctx.device(), scenario, None, skip, u64::MAX)?;
        }
    }
    Ok(())
}

fn transfers_go_on_when_no_worker_can_start(ctx: &Context) -> Outcome {
    let (folder, data) = (tempfile::tempdir()?, noise::<u8>(scaled(9 * MIB), 1));
    let path = folder.path().join("data");
    testing::refuse_threads(true);
    let pinned = PageLockedMemory::from_slice(ctx, &data)?;
    ctx.stream().save(&DeviceBuffer::from_slice(ctx, &pinned)?, &path)?;
    assert_same(&DeviceBuffer::from_file(ctx, &path)?.to_vec()?, &data, "with no workers");
    testing::refuse_threads(false);
    assert_same(&DeviceBuffer::from_file(ctx, &path)?.to_vec()?, &data, "with workers again");
    Ok(())
}

fn a_stream_whose_thread_cannot_start_is_an_error(ctx: &Context) -> Outcome {
    testing::refuse_threads(true);
    assert_refused(ctx.create_stream(), ErrorKind::Io, &["thread"]);
    assert_refused(ctx.device().create_context(), ErrorKind::Io, &["thread"]);
    testing::refuse_threads(false);
    assert_eq!(DeviceBuffer::<u8>::zeros(&ctx.create_stream()?, 2).to_vec()?, [0, 0]);
    Ok(())
}

fn pinned_memory_is_still_had_when_registering_is_refused(ctx: &Context) -> Outcome {
    testing::fail(ctx, Some(Call::Register), 0, u64::MAX);
    let data = noise::<u8>(scaled(3 * MIB), 2);
    let mut pinned = PageLockedMemory::<u8>::try_zeros(ctx, data.len())?;
    assert_same(&pinned, &vec![0; data.len()], "new memory");
    assert_eq!(pinned.as_slice().memory_type(), MemoryType::PageLocked);
    ctx.stream().copy(&DeviceBuffer::from_slice(ctx, &data)?, &mut pinned)?;
    assert_same(&pinned, &data, "the copy");
    drop(pinned);
    ctx.trim()?;
    assert_eq!(ctx.stats().pinned_bytes, 0);
    Ok(())
}

fn a_failed_wait_leaves_no_borrowed_memory_registered(ctx: &Context) -> Outcome {
    let (source, mut values) = (DeviceBuffer::from_slice(ctx, &[5_u8; 100])?, vec![0; 100]);
    let mut lent = RegisteredMemory::try_new(ctx, &mut values)?;
    testing::fail(ctx, Some(Call::SynchronizeQueue), 0, u64::MAX);
    assert_refused(ctx.stream().copy(&source, &mut lent), ErrorKind::Driver, &["injected"]);
    drop(lent);
    testing::clear_fault(ctx);
    assert_eq!(RegisteredMemory::try_new(ctx, &mut values)?[..], [5; 100]);
    Ok(())
}

fn a_refused_registration_leaves_the_memory_plain(ctx: &Context) -> Outcome {
    let mut values = noise::<u8>(5000, 3);
    testing::fail(ctx, Some(Call::Register), 0, 1);
    assert_refused(RegisteredMemory::try_new(ctx, &mut values), ErrorKind::Driver, &["injected"]);
    assert_eq!(values.memory_type(), MemoryType::Host);
    assert_same(&RegisteredMemory::try_new(ctx, &mut values)?, &noise::<u8>(5000, 3), "the slice");
    Ok(())
}

fn a_panic_in_a_progress_report_reaches_the_caller_and_leaks_nothing(ctx: &Context) -> Outcome {
    let (folder, data) = (tempfile::tempdir()?, noise::<u8>(MIB + scaled(4 * MIB), 4));
    let path = folder.path().join("data");
    fs::write(&path, &data)?;
    for fatal in [0, data.len() as u64 / 2, data.len() as u64] {
        let report = |done, _| assert!(done < fatal, "on purpose");
        let message = assert_panics(|| FileLoader::new(ctx).on_progress(report).load(&path));
        assert_eq!((message.as_str(), ctx.stats().live_bytes), ("on purpose", 0));
        assert_same(&DeviceBuffer::from_file(ctx, &path)?.to_vec()?, &data, "the next load");
    }
    ctx.trim()?;
    assert_eq!((ctx.stats().reserved_bytes, ctx.stats().pinned_bytes), (0, 0));
    Ok(())
}

fn a_panic_in_a_batchs_iterator_moves_nothing(ctx: &Context) -> Outcome {
    let (source, mut target) =
        (DeviceBuffer::from_slice(ctx, &[1_u8; 8])?, DeviceBuffer::zeros(ctx, 8));
    let pairs =
        [(&source, &mut target)].into_iter().chain(std::iter::from_fn(|| panic!("on purpose")));
    assert_panics(|| ctx.stream().copy_blocks_batch(pairs, 4, &[(0, 1)]));
    assert_eq!(target.to_vec()?, [0; 8]);
    Ok(())
}

fn a_kernel_whose_captures_panic_as_they_drop_ends_no_thread(ctx: &Context) -> Outcome {
    /// Its panic's payload panics too, as it drops.
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(Self));
        }
    }
    let (pause, bomb) = (testing::pause(ctx.stream()), Bomb);
    let kernel = Kernel::from_fn(ctx, move || _ = mem::size_of_val(&bomb))?;
    // SAFETY: the kernel touches no memory.
    unsafe { ctx.stream().launch(&kernel, Grid::linear(1), ()) }?;
    let later = DeviceBuffer::<u8>::zeros(ctx, 1);
    drop((kernel, pause));
    assert_refused(ctx.stream().synchronize(), ErrorKind::DeviceLost, &["panicked"]);
    assert_refused(later.to_vec(), ErrorKind::DeviceLost, &[]);
    Ok(())
}
