//! What a program makes of OpenCL platforms that are old, broken or out of memory.
//!
//! A process looks for its platforms once, so each test runs again in children, whose loader finds
//! a stand-in that rustc builds here.

#![cfg(all(target_os = "linux", target_pointer_width = "64", target_endian = "little"))]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

use memlane::Result;
use memlane::prelude::*;

const PLATFORMS: &str = "STAND_IN_PLATFORMS";

/// A folder that holds the stand-in as `libOpenCL.so.1`.
static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand_in_opencl");
    fs::create_dir_all(&folder).unwrap();
    // Built apart and moved in, since another process may be using the last one.
    let scratch = tempfile::tempdir_in(&folder).unwrap();
    let built = scratch.path().join("built");
    let status = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo", "-o"])
        .arg(&built)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/opencl_loading/stand_in.rs"))
        .status();
    assert!(status.unwrap().success());
    fs::rename(built, folder.join("libOpenCL.so.1")).unwrap();
    folder
});

/// Runs `check` in one child for each case: the platforms, and the call that is starved.
fn with_stand_in(cases: &[(&str, &str)], check: fn() -> Result<()>) {
    if env::var_os(PLATFORMS).is_some() {
        return check().unwrap();
    }
    for case @ (platforms, starved) in cases {
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().expect("a test's thread has its name")])
            .env("LD_LIBRARY_PATH", &*STAND_IN)
            .envs([(PLATFORMS, platforms), ("STAND_IN_STARVED", starved)])
            .envs([("MEMLANE_DEVICE", ""), ("CUDA_VISIBLE_DEVICES", "")])
            .output()
            .unwrap();
        let [report, errors] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(
            output.status.success() && report.contains("1 passed"),
            "{case:?}: {report}{errors}"
        );
    }
}

#[test]
fn what_cannot_be_used_is_named_and_hides_nothing_else() {
    with_stand_in(&[("broken,old,mute,good,old-platform,unavailable", "")], || {
        let ctx = Context::new()?;
        assert_eq!((ctx.device().name(), ctx.device().index()), ("good device", 0));
        assert_eq!(BackendKind::OpenCl.devices()?.len(), 1);
        let expected = [
            ["broken platform", "clGetDeviceIDs"],
            ["old device", "OpenCL 1.1"],
            ["mute platform", "clGetDeviceInfo"],
            ["old-platform device", "OpenCL 1.1"],
            ["unavailable device", "not available"],
        ];
        let reasons = BackendKind::OpenCl.left_out();
        assert_eq!(reasons.len(), expected.len(), "{reasons:?}");
        for (reason, words) in reasons.iter().map(ToString::to_string).zip(expected) {
            assert!(words.iter().all(|word| reason.contains(word)), "{reason}");
        }
        Ok(())
    });
}

#[test]
fn a_machine_with_only_an_old_device_runs_on_the_cpu() {
    with_stand_in(&[("old", ""), ("old-platform", "")], || {
        assert_eq!(Context::new()?.device().backend(), BackendKind::Cpu);
        let error = Device::find("opencl").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoDevice);
        assert!(error.to_string().contains("OpenCL 1.1") && error.to_string().contains("1.2"));
        Ok(())
    });
}

#[test]
fn a_broken_platform_with_none_that_works_is_an_error() {
    with_stand_in(&[("broken", ""), ("old,broken", "")], || {
        let error = Context::new().unwrap_err().to_string();
        assert!(error.contains("does not work") && error.contains("broken platform"), "{error}");
        Ok(())
    });
}

#[test]
fn a_lack_of_resources_at_allocation_is_out_of_memory_wherever_it_shows() {
    let calls =
        ["clCreateBuffer", "clEnqueueFillBuffer", "clFlush", "clWaitForEvents", "execution"];
    with_stand_in(&calls.map(|call| ("good", call)), || {
        let ctx = Context::new()?;
        // SAFETY: nothing else in this process uses the environment meanwhile.
        unsafe { env::set_var("STAND_IN_FULL", "1") };
        let plain = DeviceBuffer::<u8>::try_zeros(&ctx, 1 << 20).map(drop);
        let configured = ConfiguredBuffer::<u8>::try_zeros(&ctx, MemLocation::AllocOnDevice, 64);
        for outcome in [plain, configured.map(drop)] {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
        }
        // SAFETY: as above.
        unsafe { env::remove_var("STAND_IN_FULL") };
        DeviceBuffer::<u8>::try_zeros(&ctx, 1 << 20)?;
        ctx.stream().synchronize()
    });
}
