//! Failures of the CUDA driver's own calls, which come in the middle of a backend's method and so
//! make it clean up.

use memlane::interop::ShareHandle;
use memlane_sys::driver::CUresult;

use super::scenarios::SCENARIOS;
use crate::harness::*;

tests![
    any_one_driver_call_may_fail_and_leak_nothing.on_stand_in(&[]),
    any_one_driver_call_may_run_out_of_memory_and_leak_nothing.on_stand_in(&[]),
    a_release_that_the_driver_refuses_at_worst_leaks.on_stand_in(&[]),
];

/// Each function, or family, that takes something, starts work or asks a question.
const CALLS: [&str; 26] = [
    "cuDevicePrimaryCtxRetain",
    "cuDeviceGetAttribute",
    "cuMemGet",
    "cuMemAlloc",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemHostGetDevicePointer",
    "cuMemAddressReserve",
    "cuMemCreate",
    "cuMemMap",
    "cuMemSetAccess",
    "cuMemcpy",
    "cuMemset",
    "cuIpcGetMemHandle",
    "cuArray3DCreate",
    "cuStreamCreate",
    "cuStreamWaitEvent",
    "cuEventCreate",
    "cuEventRecord",
    "cuModuleLoad",
    "cuModuleGetFunction",
    "cuLaunchKernel",
    "cuGraphCreate",
    "cuGraphAdd",
    "cuGraphInstantiate",
    "cuGraphLaunch",
];

/// The same for those after whose failure nothing shows that memory may be freed.
const RELEASES: [&str; 12] = [
    "cuMemFree",
    "cuMemHostUnregister",
    "cuMemRelease",
    "cuMemUnmap",
    "cuMemAddressFree",
    "cuArrayDestroy",
    "cuStreamDestroy",
    "cuStreamSynchronize",
    "cuEventDestroy",
    "cuEventSynchronize",
    "cuModuleUnload",
    "cuGraphExecDestroy",
];

type Program = fn(&Context) -> memlane::Result<()>;

fn sharing(ctx: &Context) -> memlane::Result<()> {
    ShareHandle::allocate::<u8>(ctx, 1).map(drop)
}

/// Fails the first call of each function, then the second, and so on, until a program makes no more.
/// The program may end with that error, but not with wrong bytes, and the card must still work.
fn fail_each_in_turn(
    ctx: &Context,
    calls: &[&'static str],
    status: CUresult,
    may_leak: bool,
) -> Outcome {
    let programs =
        SCENARIOS.iter().map(|it| (it.name, it.run)).chain([("sharing", sharing as Program)]);
    let (mut reached, held) = (0, stand_in::held());
    for (name, program) in programs {
        let run = || program(&ctx.device().create_context()?);
        let before: Vec<u64> = calls.iter().map(|prefix| stand_in::calls(prefix)).collect();
        run()?;
        let made = calls.iter().zip(before).map(|(&it, before)| (it, stand_in::calls(it) - before));
        for (prefix, count) in made.collect::<Vec<_>>() {
            for skip in 0..count {
                let what = format!("{name}, where {prefix} fails after {skip}");
                stand_in::fail(stand_in::Fault { prefix, skip, times: 1, status });
                let outcome = std::panic::catch_unwind(run);
                reached += usize::from(!stand_in::clear_fault());
                if let Err(error) = outcome.map_err(|_| Failure(format!("{what}: it panicked")))? {
                    let is_the_fault = error.code() == Some(status.0 as i32)
                        || status == CUresult::CUDA_ERROR_OUT_OF_MEMORY
                            && error.kind() == ErrorKind::OutOfMemory;
                    // A pool that cannot learn of virtual memory goes on with slabs, and has no groups.
                    let is_on_slabs = ["cuDeviceGetAttribute", "cuMemGet"].contains(&prefix)
                        && error.kind() == ErrorKind::Unsupported;
                    assert!(is_the_fault || is_on_slabs, "{what}: {error}");
                }
                if !may_leak {
                    assert_comes_back_to(held, &what);
                }
            }
        }
        run()?;
    }
    assert!(reached > 2 * calls.len(), "only {reached} faults were reached");
    Ok(())
}

/// A background thread may be the last to let go of a context.
fn assert_comes_back_to(held: stand_in::Held, what: &str) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(10);
    while stand_in::held() != held && std::time::Instant::now() < deadline {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    assert_eq!(stand_in::held(), held, "{what}");
}

fn any_one_driver_call_may_fail_and_leak_nothing(ctx: &Context) -> Outcome {
    fail_each_in_turn(ctx, &CALLS, CUresult::CUDA_ERROR_UNKNOWN, false)
}

fn any_one_driver_call_may_run_out_of_memory_and_leak_nothing(ctx: &Context) -> Outcome {
    fail_each_in_turn(ctx, &CALLS, CUresult::CUDA_ERROR_OUT_OF_MEMORY, false)
}

fn a_release_that_the_driver_refuses_at_worst_leaks(ctx: &Context) -> Outcome {
    fail_each_in_turn(ctx, &RELEASES, CUresult::CUDA_ERROR_UNKNOWN, true)
}
