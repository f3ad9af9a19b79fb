//! The C structures of DLPack 1.

use std::ffi::c_void;

use crate::dtype::DataType;

/// Only the version and the deleter keep their places when the major number changes.
pub(super) const VERSION: [u32; 2] = [1, 1];
pub(super) const READ_ONLY: u64 = 1;

/// The number by which `__dlpack__` knows CUDA's null stream.
pub(super) const LEGACY_STREAM: usize = 1;

pub(super) const CPU: i32 = 1;
pub(super) const CUDA: i32 = 2;
pub(super) const CUDA_HOST: i32 = 3;
pub(super) const CUDA_MANAGED: i32 = 13;

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub(super) struct Managed {
    pub(super) version: [u32; 2],
    pub(super) manager: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub(super) flags: u64,
    pub(super) tensor: Tensor,
}

/// `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Tensor {
    pub(super) data: *mut c_void,
    pub(super) device: Device,
    pub(super) dimensions: i32,
    pub(super) element: DataType,
    pub(super) shape: *const i64,
    /// In elements. Null means dense and row-major.
    pub(super) strides: *const i64,
    pub(super) byte_offset: u64,
}

/// `DLDevice`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Device {
    pub(super) kind: i32,
    pub(super) index: i32,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Tensor>() == 48 && size_of::<Managed>() == 80);

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let index = self.index;
        match self.kind {
            CPU => f.write_str("the host"),
            CUDA => write!(f, "cuda:{index}"),
            CUDA_HOST => f.write_str("the host, pinned by CUDA"),
            CUDA_MANAGED => f.write_str("CUDA, as managed memory"),
            kind => write!(f, "device {index} of DLPack's device type {kind}"),
        }
    }
}
