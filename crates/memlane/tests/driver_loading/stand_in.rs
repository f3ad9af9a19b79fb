//! A stand-in for a CUDA 12.0 driver, which the tests build with `rustc`. It is no module of theirs.
//!
//! Its memory is the host's and its work is done at once. Like the real one, it refuses calls that
//! need a current context and have none. `STAND_IN_INIT` is the status that `cuInit` returns, and
//! `STAND_IN_DEVICES` the number of cards. With `STAND_IN_CAPTURE=1` some stream is being captured.

#![allow(non_snake_case, unsafe_op_in_unsafe_fn)]

use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

const PRIMARY: usize = 0x1000;
const INVALID_VALUE: u32 = 1;
const INVALID_CONTEXT: u32 = 201;
const CAPTURE_UNSUPPORTED: u32 = 900;
const RELAXED: u32 = 2;
const NAME: &[u8] = b"Stand-in\0";

static FLAGS: AtomicU32 = AtomicU32::new(0);
static REFERENCES: AtomicU32 = AtomicU32::new(0);
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(0x2000);

thread_local!(static CONTEXTS: RefCell<Vec<usize>> = RefCell::default());
thread_local!(static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) });

fn current() -> usize {
    CONTEXTS.with_borrow(|stack| stack.last().copied().unwrap_or(0))
}

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn wait() -> u32 {
    let is_refused = setting("STAND_IN_CAPTURE", 0) == 1 && CAPTURE_MODE.get() != RELAXED;
    if is_refused { CAPTURE_UNSUPPORTED } else { 0 }
}

fn handle() -> usize {
    NEXT_HANDLE.fetch_add(1, Relaxed)
}

fn error_name(status: u32) -> *const c_char {
    let name: &CStr = match status {
        34 => c"CUDA_ERROR_STUB_LIBRARY",
        100 => c"CUDA_ERROR_NO_DEVICE",
        803 => c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        _ => c"CUDA_ERROR_UNKNOWN",
    };
    name.as_ptr()
}

/// Exports functions that fail with `$status` unless `$condition` holds, and otherwise succeed.
macro_rules! export {
    (if $condition:expr, else $status:expr; $($name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            if !$condition {
                return $status;
            }
            $body;
            0
        }
    )*};
}

export! {
    if setting("STAND_IN_INIT", 0) == 0, else setting("STAND_IN_INIT", 0);
    cuInit(_: u32) {}
    cuDeviceGetCount(count: *mut u32) { *count = setting("STAND_IN_DEVICES", 1) }
    cuDeviceGet(device: *mut i32, ordinal: i32) { *device = ordinal }
    cuDeviceGetName(name: *mut u8, _: i32, _: i32) { name.copy_from(NAME.as_ptr(), NAME.len()) }
    cuDeviceTotalMem_v2(bytes: *mut usize, _: i32) { *bytes = 1 << 30 }
    cuDeviceGetAttribute(value: *mut i32, _: u32, _: i32) { *value = 1 }
    cuDevicePrimaryCtxRetain(context: *mut usize, _: i32) { *context = PRIMARY; REFERENCES.fetch_add(1, Relaxed) }
    cuDevicePrimaryCtxRelease_v2(_: i32) { REFERENCES.fetch_sub(1, Relaxed) }
    cuDevicePrimaryCtxGetState(_: i32, flags: *mut u32, active: *mut u32) {
        (*flags, *active) = (FLAGS.load(Relaxed), REFERENCES.load(Relaxed).min(1))
    }
    cuDevicePrimaryCtxSetFlags_v2(_: i32, flags: u32) {
        if flags & 8 != 0 {
            return INVALID_VALUE;
        }
        FLAGS.store(flags, Relaxed)
    }
    cuCtxGetCurrent(context: *mut usize) { *context = current() }
    cuCtxPushCurrent_v2(context: usize) { CONTEXTS.with_borrow_mut(|stack| stack.push(context)) }
    cuCtxPopCurrent_v2(context: *mut usize) { *context = CONTEXTS.with_borrow_mut(Vec::pop).unwrap() }
}

export! {
    if true, else 0;
    cuGetErrorName(status: u32, name: *mut *const c_char) { *name = error_name(status) }
    cuDriverGetVersion(version: *mut i32) { *version = 12_000 }
    cuThreadExchangeStreamCaptureMode(mode: *mut u32) { *mode = CAPTURE_MODE.replace(*mode) }
}

export! {
    if current() == PRIMARY, else INVALID_CONTEXT;
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize) { (*free, *total) = (1 << 30, 1 << 30) }
    cuMemAlloc_v2(address: *mut *mut u8, bytes: usize) {
        *address = alloc::alloc(Layout::from_size_align(bytes, 256).unwrap())
    }
    cuMemFree_v2(_: usize) {}
    cuMemHostRegister_v2(_: usize, _: usize, _: u32) {}
    cuMemHostUnregister(_: usize) {}
    cuMemHostGetDevicePointer_v2(address: *mut usize, host: usize, _: u32) { *address = host }
    cuMemcpyAsync(target: *mut u8, source: *const u8, bytes: usize, _: usize) { target.copy_from(source, bytes) }
    cuMemcpyHtoDAsync_v2(target: *mut u8, source: *const u8, bytes: usize, _: usize) { target.copy_from(source, bytes) }
    cuMemcpyDtoHAsync_v2(target: *mut u8, source: *const u8, bytes: usize, _: usize) { target.copy_from(source, bytes) }
    cuMemsetD8Async(target: *mut u8, value: u8, count: usize, _: usize) { target.write_bytes(value, count) }
    cuMemsetD32Async(target: *mut u32, value: u32, count: usize, _: usize) {
        std::slice::from_raw_parts_mut(target, count).fill(value)
    }
    cuStreamCreate(stream: *mut usize, _: u32) { *stream = handle() }
    cuStreamDestroy_v2(_: usize) {}
    cuStreamSynchronize(_: usize) { if wait() != 0 { return wait() } }
    cuStreamWaitEvent(_: usize, _: usize, _: u32) {}
    cuEventCreate(event: *mut usize, _: u32) { *event = handle() }
    cuEventDestroy_v2(_: usize) {}
    cuEventRecord(_: usize, _: usize) {}
    cuEventQuery(_: usize) { if wait() != 0 { return wait() } }
    cuEventSynchronize(_: usize) { if wait() != 0 { return wait() } }
    cuModuleLoadDataEx(module: *mut usize, _: usize, _: u32, _: usize, _: usize) { *module = handle() }
    cuModuleUnload(_: usize) {}
    cuModuleGetFunction(function: *mut usize, _: usize, _: usize) { *function = handle() }
    // Every kernel is `store(unsigned *target, unsigned value)`.
    cuLaunchKernel(_: usize, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: usize, parameters: *const usize) {
        let target = (*parameters as *const *mut u32).read_unaligned();
        *target = (*parameters.add(1) as *const u32).read_unaligned()
    }
}
