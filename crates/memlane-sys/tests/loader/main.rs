//! The loader, against small libraries that rustc builds as the tests run.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr, thread};

use memlane_sys::LoadError;
use memlane_sys::driver::{CUmem_advise, CUresult, Driver};
use memlane_sys::nvrtc::{Nvrtc, nvrtcResult};
use memlane_sys::runtime::Runtime;
use tempfile::tempdir;

/// Builds the stand-in as `folder/name`, reporting `version`.
fn stand_in(folder: &Path, name: &str, version: u32) -> PathBuf {
    fs::create_dir_all(folder).unwrap();
    let path = folder.join(name);
    let status = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo"])
        .arg(format!("-Clink-arg=-Wl,-soname,{name}"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/loader/stand_ins/vendor.rs"))
        .arg("-o")
        .arg(&path)
        .env("VERSION", version.to_string())
        .status();
    assert!(status.unwrap().success());
    path
}

/// Runs `check` in a new process, with only the variables that `prepare` sets.
///
/// The loader reads its path once per process. Both closures get the same empty folder.
fn in_new_process(prepare: impl FnOnce(&Path, &mut Command), check: impl FnOnce(&Path)) {
    const FOLDER: &str = "MEMLANE_LOADER_TEST_FOLDER";
    if let Some(folder) = env::var_os(FOLDER) {
        return check(folder.as_ref());
    }
    let folder = tempdir().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]);
    child.env_clear().env(FOLDER, folder.path()).env("PATH", folder.path());
    prepare(folder.path(), &mut child);
    let output = child.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

#[test]
fn a_driver_that_exists_only_as_so_1_loads_once() {
    in_new_process(
        |folder, child| {
            stand_in(folder, "libcuda.so.1", 12_000);
            child.env("LD_LIBRARY_PATH", folder);
        },
        |_| {
            let (driver, mut version) = (Driver::load().unwrap(), 0);
            // SAFETY: the pointer is valid for one write.
            let status = unsafe { driver.cuDriverGetVersion(&mut version) };
            assert_eq!((status, version), (Ok(CUresult::CUDA_SUCCESS), 12_000));
            assert!(ptr::eq(driver, Driver::load().unwrap()));
        },
    );
}

#[test]
fn a_missing_symbol_is_an_error_and_the_rest_work() {
    let folder = tempdir().unwrap();
    let advice = CUmem_advise::CU_MEM_ADVISE_SET_READ_MOSTLY;
    // SAFETY: the stand-in has the driver's signatures, and follows none of these pointers.
    unsafe {
        let driver = Driver::open(&stand_in(folder.path(), "old.so", 12_000)).unwrap();
        let missing = driver.cuMemAdvise_v2(0, 0, advice, Default::default()).unwrap_err();
        assert_eq!(missing.name(), "cuMemAdvise_v2");
        // A status that the header does not list arrives intact.
        assert_eq!(driver.cuMemAdvise(0, 0, advice, 54_321), Ok(CUresult(54_321)));
        // The symbol without the suffix is another function, and is no substitute.
        assert!(driver.cuMemAlloc_v2(&mut 0, 1).is_err());
        assert!(
            driver.has("cuMemAdvise") && !driver.has("cuMemAdvise_v2") && !driver.has("unbound")
        );
    }
}

#[test]
fn a_missing_library_is_an_error_that_names_it() {
    for path in ["/no/such/folder/libcuda.so.1", "libmemlane-absent.so.1"] {
        // SAFETY: there is no such file.
        let error = unsafe { Driver::open(path.as_ref()) }.unwrap_err();
        assert!(matches!(error, LoadError::NotFound { .. }), "{error:?}");
        assert!(error.to_string().contains(path));
    }
}

#[test]
fn a_damaged_driver_does_not_pass_for_an_absent_one() {
    in_new_process(
        |folder, child| {
            for name in ["libcuda.so.1", "libcuda.so"] {
                fs::write(folder.join(name), "cut off").unwrap();
            }
            child.env("LD_LIBRARY_PATH", folder);
        },
        |_| assert!(matches!(Driver::load(), Err(LoadError::Broken { .. }))),
    );
}

#[test]
fn the_runtime_is_chosen_by_its_version_and_not_its_name() {
    let folder = tempdir().unwrap();
    // SAFETY: the stand-in has the runtime's signature for the one function that is called.
    let open = |name, version| unsafe { Runtime::open(&stand_in(folder.path(), name, version)) };
    assert!(matches!(open("libcudart.so.13", 12_090), Ok(Runtime::V12(_))));
    assert!(matches!(open("libcudart.so.12", 13_000), Ok(Runtime::V13(_))));
    assert!(matches!(
        open("libcudart.so", 14_000),
        Err(LoadError::UnknownVersion { major: 14, .. })
    ));
}

/// Unless the machine has an NVRTC of its own that comes first, checks that ours is found in `place`.
fn expect_working_nvrtc(major: u32, place: &Path) {
    let nvrtc = Nvrtc::load_major(major).unwrap();
    if !nvrtc.path().starts_with(place) {
        let path = nvrtc.path();
        return assert!(path.is_relative() || path.starts_with("/usr/local/cuda"), "{path:?}");
    }
    // SAFETY: the stand-in follows none of these pointers.
    let status = unsafe { nvrtc.nvrtcCompileProgram(ptr::null_mut(), 0, ptr::null()) };
    assert_eq!(status, Ok(nvrtcResult::NVRTC_SUCCESS), "the builtins were not loaded");
}

fn install_nvrtc(folder: &Path, major: u32) {
    stand_in(folder, &format!("libnvrtc.so.{major}"), major * 1000);
    stand_in(folder, &format!("libnvrtc-builtins.so.{major}.0"), major * 1000);
}

#[test]
fn nvrtc_and_its_builtins_are_found_in_a_toolkit_and_in_conda() {
    in_new_process(
        |folder, child| {
            install_nvrtc(&folder.join("toolkit/lib64"), 13);
            install_nvrtc(&folder.join("conda/lib"), 12);
            child
                .env("CUDA_HOME", folder.join("toolkit"))
                .env("CONDA_PREFIX", folder.join("conda"));
        },
        |folder| {
            expect_working_nvrtc(13, &folder.join("toolkit"));
            expect_working_nvrtc(12, &folder.join("conda"));
        },
    );
}

#[test]
fn nvrtc_is_found_in_the_wheels_of_the_active_python() {
    in_new_process(
        |folder, _| {
            install_nvrtc(&folder.join("site/nvidia/cu13/lib"), 13);
            install_nvrtc(&folder.join("site/nvidia/cuda_nvrtc/lib"), 12);
            let python = folder.join("python3");
            fs::write(&python, format!("#!/bin/sh\necho\necho '{}/site'\n", folder.display()))
                .unwrap();
            fs::set_permissions(python, fs::Permissions::from_mode(0o755)).unwrap();
        },
        |folder| {
            expect_working_nvrtc(13, &folder.join("site"));
            expect_working_nvrtc(12, &folder.join("site"));
        },
    );
}

#[test]
fn a_python_that_only_says_how_to_get_one_is_passed_over() {
    in_new_process(
        |folder, _| {
            install_nvrtc(&folder.join("sité/nvidia/cu13/lib"), 13);
            let stub = "echo 'Python was not found' >&2; exit 49".to_owned();
            let real = format!("printf '%s\\r\\n' '{}/sité'", folder.display());
            for (name, script) in [("python3", stub), ("python", real)] {
                fs::write(folder.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
                fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
            }
        },
        |folder| expect_working_nvrtc(13, &folder.join("sité")),
    );
}
