//! Plays an old driver, a runtime or NVRTC, by the file name that it is given.

use std::ffi::{c_char, c_int, c_void};

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}

fn version() -> c_int {
    env!("VERSION").parse().unwrap()
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(out: &mut c_int) -> c_int {
    *out = version();
    0
}

/// Returns its last argument, which no real status is.
#[unsafe(no_mangle)]
extern "C" fn cuMemAdvise(_: u64, _: usize, _: u32, device: c_int) -> c_int {
    device
}

/// The 32-bit function that real drivers still export beside `cuMemAlloc_v2`.
#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc(_: *mut u32, _: u32) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn cudaRuntimeGetVersion(out: &mut c_int) -> c_int {
    cuDriverGetVersion(out)
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcVersion(major: &mut c_int, minor: &mut c_int) -> c_int {
    (*major, *minor) = (version() / 1000, version() % 1000 / 10);
    0
}

/// Looks for its builtins by bare name, as the real one does.
#[unsafe(no_mangle)]
extern "C" fn nvrtcCompileProgram(_: *mut c_void, _: c_int, _: *const c_void) -> c_int {
    const LAZY: c_int = 1;
    let name = format!(
        "libnvrtc-builtins.so.{}.{}\0",
        version() / 1000,
        version() % 1000 / 10
    );
    if unsafe { dlopen(name.as_ptr().cast(), LAZY) }.is_null() {
        7
    } else {
        0
    }
}
