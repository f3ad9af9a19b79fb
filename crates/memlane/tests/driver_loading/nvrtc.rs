//! Plays NVRTC 12, or 13 with `--cfg v13`. The tests build it with `rustc`; it is no module of theirs.
//!
//! Whatever the source, it gives one kernel, whose name says which version made it.

#![allow(non_snake_case, unsafe_op_in_unsafe_fn)]

const MAJOR: i32 = if cfg!(v13) { 13 } else { 12 };
const ARCHITECTURES: &[i32] = if cfg!(v13) { &[75, 90] } else { &[50, 70, 75, 90] };
const PTX: &[u8] = match cfg!(v13) {
    true => b".version 9.0\n.target sm_75\n.visible .entry by_13() { ret; }\0",
    false => b".version 8.0\n.target sm_50\n.visible .entry by_12() { ret; }\0",
};

macro_rules! export {
    ($($name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            $body;
            0
        }
    )*};
}

export! {
    nvrtcVersion(major: *mut i32, minor: *mut i32) { (*major, *minor) = (MAJOR, 0) }
    nvrtcGetNumSupportedArchs(count: *mut i32) { *count = ARCHITECTURES.len() as i32 }
    nvrtcGetSupportedArchs(list: *mut i32) { list.copy_from(ARCHITECTURES.as_ptr(), ARCHITECTURES.len()) }
    nvrtcCreateProgram() {}
    nvrtcCompileProgram() {}
    nvrtcDestroyProgram() {}
    nvrtcGetProgramLogSize(_: usize, size: *mut usize) { *size = 0 }
    nvrtcGetCUBINSize(_: usize, size: *mut usize) { *size = 0 }
    nvrtcGetPTXSize(_: usize, size: *mut usize) { *size = PTX.len() }
    nvrtcGetPTX(_: usize, text: *mut u8) { text.copy_from(PTX.as_ptr(), PTX.len()) }
}
