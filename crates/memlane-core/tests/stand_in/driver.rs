//! What the driver calls make of old, failing and differing drivers.

use std::ptr::without_provenance_mut as handle;
use std::sync::LazyLock;

use memlane_core::driver::{Context, Device, Driver, Function, Stream};
use memlane_core::{ContextFlags, Error, ErrorKind, Result};
use memlane_sys::driver as sys;

static OLD: LazyLock<Driver> = LazyLock::new(|| start("old").unwrap());

fn start(variant: &str) -> Result<Driver> {
    Driver::from_table(crate::build("driver", variant, sys::Driver::open))
}

fn query(status: usize) -> Result<bool> {
    // SAFETY: the stand-in returns the handle as its status.
    unsafe { OLD.stream_is_done(Stream::from_raw(handle(status))) }
}

#[test]
fn a_version_mismatch_is_named_and_is_not_absence() {
    let error = start("mismatch").unwrap_err();
    assert_eq!(
        (error.kind(), error.call(), error.code()),
        (ErrorKind::Driver, Some("cuInit"), Some(803))
    );
    assert_eq!(error.code_name(), Some("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"));
    assert_eq!(error.to_string(), "cuInit failed with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH (803)");
}

#[test]
fn a_missing_library_is_driver_missing() {
    // SAFETY: there is no such file.
    let error =
        Error::from(unsafe { sys::Driver::open("/no/such/libcuda.so.1".as_ref()) }.unwrap_err());
    assert_eq!(error.kind(), ErrorKind::DriverMissing);
    assert!(error.to_string().contains("libcuda.so.1"));
}

#[test]
fn a_missing_function_is_unsupported() {
    // SAFETY: the stand-in lacks the function.
    let error = unsafe { OLD.function_parameters(Function::from_raw(handle(1))) }.unwrap_err();
    assert_eq!((error.kind(), error.call()), (ErrorKind::Unsupported, Some("cuFuncGetParamInfo")));
}

#[test]
fn every_sticky_status_is_device_lost() {
    for status in [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911] {
        assert_eq!(query(status).unwrap_err().kind(), ErrorKind::DeviceLost, "{status}");
    }
}

#[test]
fn other_statuses_get_their_kinds_and_not_ready_is_no_error() {
    use ErrorKind::*;
    assert!(query(0).unwrap() && !query(600).unwrap());
    for (status, kind) in [
        (1, InvalidArgument),
        (2, OutOfMemory),
        (3, Driver),
        (100, NoDevice),
        (712, AlreadyRegistered),
        (801, Unsupported),
        (12_345, Driver),
    ] {
        let error = query(status).unwrap_err();
        assert_eq!((error.kind(), error.code()), (kind, Some(status as i32)));
    }
}

#[test]
fn map_host_is_never_passed_on() {
    OLD.primary_context_set_flags(Device::from_raw(0), ContextFlags::default()).unwrap();
}

#[test]
fn entering_a_context_leaves_the_current_one_as_it_was() {
    let current = || OLD.current_context().unwrap();
    // SAFETY: the stand-in's contexts are just numbers.
    let enter = |context| unsafe { OLD.enter(context) }.unwrap();
    let (theirs, ours) = (Context::from_raw(handle(1)), Context::from_raw(handle(2)));

    let outer = enter(theirs);
    let inner = enter(ours);
    drop(enter(ours));
    assert_eq!(current(), Some(ours));
    drop(inner);
    assert_eq!(current(), Some(theirs));
    drop(outer);
    assert_eq!(current(), None);
}

#[test]
fn a_module_that_does_not_load_gives_the_log() {
    // SAFETY: the image is text.
    let error = unsafe { OLD.module_load(&b"eight ch, and no more"[..8]) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert!(error.to_string().ends_with(": eight ch"), "{error}");
}

#[test]
fn a_batch_is_copied_with_either_batch_function_or_none() {
    for driver in [*OLD, start("batch_12").unwrap(), start("batch_13").unwrap()] {
        let (source, mut target) = (*b"abcde", [0_u8; 5]);
        let (from, to) = (source.as_ptr() as u64, target.as_mut_ptr() as u64);
        // SAFETY: the ranges lie in the two arrays, and the stand-in copies at once.
        let copy = |sizes| unsafe {
            driver.copy_batch_async(&[to, to + 2], &[from + 3, from], sizes, Stream::PER_THREAD)
        };
        assert_eq!(copy(&[2]).unwrap_err().kind(), ErrorKind::LengthMismatch);
        copy(&[2, 3]).unwrap();
        assert_eq!(&target, b"deabc");
    }
}

#[test]
fn not_initialized_in_a_forked_child_is_forked() {
    const NOT_INITIALIZED: usize = 3;
    let forked = || query(NOT_INITIALIZED).is_err_and(|error| error.kind() == ErrorKind::Forked);
    assert!(!forked());
    let mut status = -1;
    // SAFETY: the child only allocates, which the C library keeps safe across a fork, and exits.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!forked())),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    assert_eq!(status, 0);
}
