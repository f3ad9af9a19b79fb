//! A runtime of version 12, or with `--cfg v13` of version 13, on a machine with no driver.
//!
//! Each call writes the arguments that it received into the memory that it was given.

use std::ffi::c_int;

type Record = [i64; 4];

#[repr(C)]
struct Attributes {
    kind: u32,
    device: c_int,
    device_pointer: usize,
    host_pointer: usize,
    #[cfg(v13)]
    reserved: [i64; 8],
}

#[cfg(v13)]
#[repr(C)]
struct Location {
    kind: u32,
    id: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn cudaRuntimeGetVersion(version: &mut c_int) -> c_int {
    *version = if cfg!(v13) { 13_000 } else { 12_090 };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetDeviceCount(_: *mut c_int) -> c_int {
    35
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpy(record: &mut Record, source: usize, bytes: usize, kind: u32) -> c_int {
    *record = [source as i64, bytes as i64, kind.into(), 0];
    0
}

#[cfg(not(v13))]
#[unsafe(no_mangle)]
extern "C" fn cudaMemAdvise(record: &mut Record, _: usize, advice: u32, device: c_int) -> c_int {
    *record = [advice.into(), device.into(), 0, 0];
    0
}

#[cfg(v13)]
#[unsafe(no_mangle)]
extern "C" fn cudaMemAdvise(record: &mut Record, _: usize, advice: u32, at: Location) -> c_int {
    *record = [advice.into(), at.kind.into(), at.id.into(), 0];
    0
}

#[cfg(not(v13))]
#[unsafe(no_mangle)]
extern "C" fn cudaMemPrefetchAsync(
    record: &mut Record,
    _: usize,
    device: c_int,
    stream: usize,
) -> c_int {
    *record = [device.into(), stream as i64, 0, 0];
    0
}

#[cfg(v13)]
#[unsafe(no_mangle)]
extern "C" fn cudaMemPrefetchAsync(
    record: &mut Record,
    _: usize,
    at: Location,
    flags: u32,
    stream: usize,
) -> c_int {
    *record = [at.kind.into(), at.id.into(), flags.into(), stream as i64];
    0
}

/// The address is the memory type to report.
#[unsafe(no_mangle)]
extern "C" fn cudaPointerGetAttributes(out: &mut Attributes, address: usize) -> c_int {
    *out = Attributes {
        kind: address as u32,
        device: if address == 0 { -2 } else { 3 },
        device_pointer: address,
        host_pointer: 0,
        #[cfg(v13)]
        reserved: [-1; 8],
    };
    0
}
