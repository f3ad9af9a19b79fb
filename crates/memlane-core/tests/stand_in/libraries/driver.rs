//! A driver whose device memory is the host's. `--cfg` picks its faults and its batch functions.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};

thread_local!(static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });

#[unsafe(no_mangle)]
extern "C" fn cuInit(_: u32) -> c_int {
    if cfg!(mismatch) { 803 } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(status: c_int, name: &mut *const c_char) -> c_int {
    if status != 803 {
        return 1;
    }
    *name = c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH".as_ptr();
    0
}

/// The handle is the status to return.
#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: usize) -> c_int {
    stream as c_int
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxSetFlags_v2(_: c_int, flags: u32) -> c_int {
    c_int::from(flags & 8 != 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: &mut usize) -> c_int {
    *context = CONTEXTS.with_borrow(|stack| stack.last().copied().unwrap_or(0));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: usize) -> c_int {
    CONTEXTS.with_borrow_mut(|stack| stack.push(context));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: &mut usize) -> c_int {
    *context = CONTEXTS.with_borrow_mut(Vec::pop).unwrap();
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    _: usize,
    image: *const c_char,
    _: u32,
    _: usize,
    values: &[*mut c_char; 2],
) -> c_int {
    // The log is the image, which shows that it was terminated.
    unsafe { values[0].copy_from(image, std::ffi::CStr::from_ptr(image).count_bytes()) };
    218
}

/// Only a driver with no batches has this, so a batch that is not used fails.
#[cfg(not(any(batch_12, batch_13)))]
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyAsync(to: *mut u8, from: *const u8, bytes: usize, _: usize) -> c_int {
    unsafe { to.copy_from(from, bytes) };
    0
}

type List = *const usize;

#[cfg(any(batch_12, batch_13))]
unsafe fn batch(to: List, from: List, sizes: List, count: usize, stream: usize) -> c_int {
    for index in 0..count {
        unsafe {
            (*to.add(index) as *mut u8).copy_from(*from.add(index) as *const u8, *sizes.add(index))
        };
    }
    // The tests use the per-thread stream, so anything else was passed in the wrong place.
    c_int::from(stream != 2)
}

#[cfg(batch_12)]
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyBatchAsync(
    to: List,
    from: List,
    sizes: List,
    count: usize,
    _: usize,
    _: List,
    _: usize,
    _: List,
    stream: usize,
) -> c_int {
    unsafe { batch(to, from, sizes, count, stream) }
}

#[cfg(batch_13)]
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyBatchAsync_v2(
    to: List,
    from: List,
    sizes: List,
    count: usize,
    _: usize,
    _: List,
    _: usize,
    stream: usize,
) -> c_int {
    unsafe { batch(to, from, sizes, count, stream) }
}
