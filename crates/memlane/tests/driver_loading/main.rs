//! What a program makes of an absent, old or broken CUDA driver.
//!
//! A process looks for its driver once, so each test runs again in a child, whose loader finds a
//! stand-in that rustc builds here.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

use memlane::Result;
use memlane::prelude::*;
use memlane_core::driver::{CaptureMode, Driver};

const CHILD: &str = "MEMLANE_TEST_CHILD";

/// A folder that holds the stand-in as `libcuda.so.1`, and no `libcuda.so`.
static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand_in_driver");
    fs::create_dir_all(&folder).unwrap();
    // Built apart and moved in, since another process may be using the last one.
    let scratch = tempfile::tempdir_in(&folder).unwrap();
    let built = scratch.path().join("built");
    let status = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo", "-o"])
        .arg(&built)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/driver_loading/stand_in.rs"))
        .status();
    assert!(status.unwrap().success());
    fs::rename(built, folder.join("libcuda.so.1")).unwrap();
    folder
});

/// Runs `check` in a child that finds its driver in `folder`, has no OpenCL, and has `variables`.
fn in_child(folder: &dyn Fn() -> PathBuf, variables: &[(&str, &str)], check: fn() -> Result<()>) {
    if env::var_os(CHILD).is_some() {
        return check().unwrap();
    }
    let no_vendors = tempfile::tempdir().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().expect("a test's thread has its name")])
        .envs([("LD_LIBRARY_PATH", &*folder()), ("OCL_ICD_VENDORS", no_vendors.path())])
        .env_remove("OCL_ICD_FILENAMES")
        .env_remove("MEMLANE_DEVICE")
        .env(CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [report, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && report.contains("1 passed"), "{report}{errors}");
}

fn with_stand_in(variables: &[(&str, &str)], check: fn() -> Result<()>) {
    in_child(&|| STAND_IN.clone(), variables, check);
}

fn round_trip(ctx: &Context) -> Result<()> {
    let data: Vec<u32> = (0..100_000).collect();
    assert!(DeviceBuffer::from_slice(ctx, &data)?.to_vec()? == data);
    Ok(())
}

fn the_cpu_is_chosen() -> Result<()> {
    let ctx = Context::new()?;
    assert_eq!(ctx.device().backend(), BackendKind::Cpu);
    round_trip(&ctx)
}

#[test]
fn a_driver_with_only_its_versioned_name_loads() {
    with_stand_in(&[("STAND_IN_DEVICES", "2")], || {
        let names: Vec<String> = Device::all()?.iter().map(Device::to_string).collect();
        assert_eq!(names, ["cuda:0", "cuda:1", "cpu"]);
        let ctx = Context::new()?;
        assert_eq!((ctx.device().name(), ctx.device().index()), ("Stand-in", 0));
        round_trip(&ctx)
    });
}

#[test]
fn a_driver_without_newer_functions_falls_back_or_says_unsupported() {
    with_stand_in(&[], || {
        const PTX: &str = ".version 8.0\n.target sm_52\n.address_size 64\n\
            .visible .entry store(.param .u64 target, .param .u32 value) { ret; }";
        let ctx = Context::new()?;
        let store = Module::load(&ctx, PTX.as_bytes())?.kernel("store")?;
        let mut target = DeviceBuffer::<u32>::try_zeros(&ctx, 1)?;
        // SAFETY: the stand-in writes the one element.
        unsafe {
            // With no `cuFuncGetParamInfo`, the sizes come from the PTX.
            let wrong = ctx.stream().launch(&store, Grid::linear(1), (&mut target, 7_u64));
            assert_eq!(wrong.unwrap_err().kind(), ErrorKind::InvalidArgument);
            ctx.stream().launch(&store, Grid::linear(1), (&mut target, 7_u32))?;
        }
        assert_eq!(target.to_vec()?, [7]);

        let error = DeviceMemory::<u8>::try_zeros(&ctx, 1).unwrap_err();
        assert_eq!(
            (error.kind(), error.call()),
            (ErrorKind::Unsupported, Some("cuMemAllocManaged"))
        );
        round_trip(&ctx)
    });
}

#[test]
fn another_librarys_capture_cuts_no_wait_short() {
    with_stand_in(&[("STAND_IN_CAPTURE", "1")], || {
        let (ctx, mut data) = (Context::new()?, [0_u8; 4]);
        let buffer = DeviceBuffer::from_slice(&ctx, &[7; 4])?;
        ctx.stream().copy(&buffer, &mut RegisteredMemory::try_new(&ctx, &mut data)?)?;
        assert_eq!(data, [7; 4]);
        ctx.stream().record()?.synchronize()?;
        let mode = Driver::load()?.exchange_capture_mode(CaptureMode::Global)?;
        assert_eq!(mode, CaptureMode::Global, "the thread's own mode was not put back");
        round_trip(&ctx)
    });
}

#[test]
fn a_version_mismatch_is_an_error_that_names_the_way_out() {
    with_stand_in(&[("STAND_IN_INIT", "803")], || {
        for error in [Context::new().unwrap_err(), Device::all().unwrap_err()] {
            assert_eq!((error.kind(), error.code()), (ErrorKind::Driver, Some(803)));
            for word in ["mismatch", "MEMLANE_DEVICE=cpu"] {
                assert!(error.to_string().contains(word), "{error}");
            }
        }
        Ok(())
    });
}

#[test]
fn the_way_out_of_a_version_mismatch_works() {
    with_stand_in(&[("STAND_IN_INIT", "803"), ("MEMLANE_DEVICE", "cpu")], the_cpu_is_chosen);
}

#[test]
fn a_driver_with_no_card_selects_the_cpu() {
    for variable in [("STAND_IN_INIT", "100"), ("STAND_IN_INIT", "34"), ("STAND_IN_DEVICES", "0")] {
        with_stand_in(&[variable], || {
            assert_eq!(Device::find("cuda").unwrap_err().kind(), ErrorKind::NoDevice);
            the_cpu_is_chosen()
        });
    }
}

#[test]
fn a_damaged_driver_is_an_error_and_not_an_absence() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libcuda.so.1"), "not a library").unwrap();
    fs::write(folder.path().join("libcuda.so"), "not a library").unwrap();
    in_child(&|| folder.path().to_owned(), &[], || {
        let error = Context::new().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Driver);
        assert!(error.to_string().contains("libcuda.so.1"), "{error}");
        Ok(())
    });
}

#[test]
fn the_primary_context_is_held_only_as_long_as_memlane_needs_it() {
    with_stand_in(&[], || {
        let driver = Driver::load()?;
        let is_active = || {
            let (mut flags, mut active) = (0, 0);
            // SAFETY: both values can be written.
            unsafe { driver.table().cuDevicePrimaryCtxGetState(0, &mut flags, &mut active) }
                .unwrap();
            active == 1
        };
        let buffer = DeviceBuffer::from_slice(&Context::new()?, &[1_u8; 4])?;
        assert!(is_active());
        drop(buffer);
        assert!(!is_active());

        // Another library's reference outlasts every object of ours.
        driver.primary_context_retain(driver.device(0)?)?;
        round_trip(&Context::new()?)?;
        assert!(is_active());
        assert_eq!(driver.current_context()?, None);
        Ok(())
    });
}
