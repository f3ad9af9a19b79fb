//! An OpenCL library with just enough calls to list devices, open one and allocate.
//!
//! `STAND_IN_PLATFORMS` lists the platforms, each with one device that is named after it. The calls
//! named in `STAND_IN_STARVED` report `CL_OUT_OF_RESOURCES` while the variable `STAND_IN_FULL` is set.

#![allow(non_snake_case)]

use std::{env, ptr};

const OUT_OF_RESOURCES: i32 = -5;
const INVALID_VALUE: i32 = -30;
/// What stands for any context, queue, buffer or event.
const OBJECT: usize = 64;

fn platforms() -> Vec<String> {
    env::var("STAND_IN_PLATFORMS").unwrap().split(',').map(str::to_owned).collect()
}

/// A platform's handle, and its device's, is its position plus one.
fn kind(handle: usize) -> String {
    platforms().swap_remove(handle - 1)
}

fn status(call: &str) -> i32 {
    let is_starved = env::var("STAND_IN_STARVED").is_ok_and(|calls| calls.contains(call));
    if is_starved && env::var_os("STAND_IN_FULL").is_some() { OUT_OF_RESOURCES } else { 0 }
}

unsafe fn put<T>(place: *mut T, value: T) {
    if !place.is_null() {
        unsafe { place.write(value) };
    }
}

unsafe fn answer(bytes: &[u8], room: usize, value: *mut u8, size: *mut usize) -> i32 {
    unsafe {
        put(size, bytes.len());
        if !value.is_null() {
            ptr::copy_nonoverlapping(bytes.as_ptr(), value, room.min(bytes.len()));
        }
    }
    0
}

fn version(is_old: bool) -> Vec<u8> {
    if is_old { b"OpenCL 1.1 stand-in\0".to_vec() } else { b"OpenCL 1.2 stand-in\0".to_vec() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetPlatformIDs(room: u32, all: *mut usize, count: *mut u32) -> i32 {
    unsafe {
        put(count, platforms().len() as u32);
        (0..room as usize).for_each(|at| put(all.add(at), at + 1));
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetPlatformInfo(
    platform: usize,
    name: u32,
    room: usize,
    value: *mut u8,
    size: *mut usize,
) -> i32 {
    let bytes = match name {
        0x901 => version(kind(platform) == "old-platform"),
        0x902 => format!("{} platform\0", kind(platform)).into_bytes(),
        _ => return INVALID_VALUE,
    };
    unsafe { answer(&bytes, room, value, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetDeviceIDs(
    platform: usize,
    _types: u64,
    _room: u32,
    all: *mut usize,
    count: *mut u32,
) -> i32 {
    unsafe { (put(count, 1), put(all, platform)) };
    if kind(platform) == "broken" { OUT_OF_RESOURCES } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetDeviceInfo(
    device: usize,
    name: u32,
    room: usize,
    value: *mut u8,
    size: *mut usize,
) -> i32 {
    let number = |number: u64| number.to_le_bytes().to_vec();
    let bytes = match name {
        _ if kind(device) == "mute" => return OUT_OF_RESOURCES,
        0x1000 => number(4),
        0x1001 | 0x1019 | 0x1031 => number(1024),
        0x1010 | 0x101f => number(1 << 30),
        0x1027 => number((kind(device) != "unavailable").into()),
        0x102b => format!("{} device\0", kind(device)).into_bytes(),
        0x102f => version(kind(device) == "old"),
        _ => return INVALID_VALUE,
    };
    unsafe { answer(&bytes, room, value, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetEventInfo(
    _event: usize,
    _name: u32,
    room: usize,
    value: *mut u8,
    size: *mut usize,
) -> i32 {
    unsafe { answer(&status("execution").to_le_bytes(), room, value, size) }
}

#[unsafe(no_mangle)]
extern "C" fn clWaitForEvents() -> i32 {
    const FAILED_EVENT: i32 = -14;
    if status("execution") != 0 { FAILED_EVENT } else { status("clWaitForEvents") }
}

/// Functions that ignore their arguments, but for a last one that takes a status or an event.
macro_rules! functions {
    (create $($name:ident($($ignored:ident)*))*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($ignored: usize,)* outcome: *mut i32) -> usize {
            unsafe { put(outcome, status(stringify!($name))) };
            OBJECT
        }
    )*};
    (enqueue $($name:ident($($ignored:ident)*))*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($ignored: usize,)* event: *mut usize) -> i32 {
            unsafe { put(event, OBJECT) };
            status(stringify!($name))
        }
    )*};
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            status(stringify!($name))
        }
    )*};
}

functions!(create clCreateContext(_a _b _c _d _e) clCreateCommandQueue(_a _b _c) clCreateBuffer(_a _b _c _d));
functions!(enqueue clEnqueueFillBuffer(_a _b _c _d _e _f _g _h) clEnqueueMarkerWithWaitList(_a _b _c));
functions!(clFlush clFinish clReleaseContext clReleaseCommandQueue clReleaseMemObject clReleaseEvent);
