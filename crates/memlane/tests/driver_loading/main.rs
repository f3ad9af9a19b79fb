//! What a program makes of an absent, old or broken CUDA driver.
//!
//! A process looks for its driver once, so each test runs again in a child, whose loader finds
//! the stand-in driver.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use memlane::Result;
use memlane::prelude::*;
use memlane_core::driver::Driver;

const CHILD: &str = "MEMLANE_TEST_CHILD";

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
    in_child(&|| memlane_stand_in::folder().expect("cargo built it"), variables, check);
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
fn a_driver_that_cannot_tell_a_kernels_parameters_has_them_read_from_the_ptx() {
    with_stand_in(&[], || {
        assert!(!Driver::load()?.table().has("cuFuncGetParamInfo"));
        let ctx = Context::new()?;
        let module =
            Module::load(&ctx, include_bytes!("../conformance/harness/kernels/suite.ptx"))?;
        let (scale, grid) = (module.kernel("scale")?, Grid::linear(1));
        let mut values = DeviceBuffer::from_slice(&ctx, &[2.0_f32])?;
        // SAFETY: the kernel scales the one element.
        unsafe {
            let wrong = ctx.stream().launch(&scale, grid, (&mut values, 3.0_f64, 1_u32));
            assert_eq!(wrong.unwrap_err().kind(), ErrorKind::InvalidArgument);
            ctx.stream().launch(&scale, grid, (&mut values, 3.0_f32, 1_u32))?;
        }
        assert_eq!(values.to_vec()?, [6.0]);
        Ok(())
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

/// Runs `check` on a CUDA 13 driver whose cards have this capability, with these NVRTCs installed.
fn with_nvrtc(capability: &str, majors: &[u32], check: fn() -> Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    let install = || {
        let driver = memlane_stand_in::folder().expect("cargo built it").join("libcuda.so.1");
        std::os::unix::fs::symlink(driver, folder.path().join("libcuda.so.1")).unwrap();
        for major in majors {
            let status = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
                .args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo"])
                .args([&format!("--cfg=v{major}"), "-o"])
                .arg(folder.path().join(format!("libnvrtc.so.{major}")))
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/driver_loading/nvrtc.rs"))
                .status();
            assert!(status.unwrap().success());
        }
        folder.path().to_owned()
    };
    let card = [("STAND_IN_VERSION", "13000"), ("STAND_IN_CAPABILITY", capability)];
    let nowhere_else =
        ["PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(|name| (name, "/nonexistent"));
    in_child(&install, &[&card[..], &nowhere_else].concat(), check);
}

fn compile() -> Result<Module> {
    Module::compile(&Context::new()?, "", &[])
}

#[test]
fn a_card_below_7_5_gets_nvrtc_12() {
    with_nvrtc("70", &[12, 13], || compile()?.kernel("by_12").map(drop));
}

#[test]
fn a_card_of_7_5_gets_nvrtc_13() {
    with_nvrtc("75", &[12, 13], || compile()?.kernel("by_13").map(drop));
}

#[test]
fn a_card_below_7_5_with_no_nvrtc_12_is_told_which_wheel_works() {
    for installed in [&[13][..], &[]] {
        with_nvrtc("70", installed, || {
            match compile() {
                Err(error) => {
                    assert!(error.to_string().contains("nvidia-cuda-nvrtc-cu12`"), "{error}")
                }
                // The machine has a real one, in a place that no variable hides.
                Ok(_) => assert!(memlane_sys::nvrtc::Nvrtc::load_major(12).is_ok()),
            }
            Ok(())
        });
    }
}
