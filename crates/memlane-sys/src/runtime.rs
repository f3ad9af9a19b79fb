//! The CUDA runtime API.
//!
//! Versions 12 and 13 export the same names with different signatures and layouts, so each has its
//! own table, and [`Runtime`] picks one by asking the library. Types that the two declare alike are
//! here, and the rest are in [`v12`] and [`v13`].

#![allow(non_upper_case_globals)]

use std::ffi::c_int;
use std::path::Path;
use std::ptr;

use crate::LoadError;
pub use crate::generated::runtime::*;
use crate::loader::{Cached, Library, cached};

/// The table and the types of version 12.
pub mod v12 {
    pub use crate::generated::runtime_12::*;
}

/// The table and the types of version 13.
pub mod v13 {
    pub use crate::generated::runtime_13::*;
}

const LIBRARY: &str = "the CUDA runtime";
/// The file names of versions 13 and 12.
const NAMES: [&str; 2] = if cfg!(windows) {
    ["cudart64_13.dll", "cudart64_12.dll"]
} else {
    ["libcudart.so.13", "libcudart.so.12"]
};

// The header defines these four with casts, which bindgen leaves out.

/// The stream that synchronizes with every blocking stream.
pub const cudaStreamLegacy: cudaStream_t = ptr::without_provenance_mut(1);
/// The calling thread's own default stream.
pub const cudaStreamPerThread: cudaStream_t = ptr::without_provenance_mut(2);
/// The host, where a call takes a device.
pub const cudaCpuDeviceId: c_int = -1;
/// No device, where a call reports one.
pub const cudaInvalidDeviceId: c_int = -2;

/// A runtime library, with the table that fits its version.
#[derive(Debug)]
#[non_exhaustive]
pub enum Runtime {
    /// A 12.x library.
    V12(v12::Runtime12),
    /// A 13.x library.
    V13(v13::Runtime13),
}

impl Runtime {
    /// The first runtime found, of either version. Later calls repeat the first one's answer.
    ///
    /// The search covers the loader's path, `CUDA_HOME`, `CUDA_PATH`, `/usr/local/cuda` and
    /// `CONDA_PREFIX`. If those fail it runs Python, to learn where its wheels are.
    pub fn load() -> Result<&'static Self, LoadError> {
        static ANY: Cached<Runtime> = Cached::new();
        cached(&ANY, || Self::find(&NAMES))
    }

    /// As [`load`](Self::load), for the file name of one major version.
    pub fn load_major(major: u32) -> Result<&'static Self, LoadError> {
        static BY_MAJOR: [Cached<Runtime>; 2] = [const { Cached::new() }; 2];
        let index = match major {
            13 => 0,
            12 => 1,
            _ => {
                return Err(LoadError::UnknownVersion { path: "libcudart".into(), major });
            }
        };
        cached(&BY_MAJOR[index], || Self::find(&[NAMES[index]]))
    }

    /// Opens the library at `path`.
    ///
    /// # Safety
    /// The file must be a CUDA runtime library, or behave as one. Its initializers run.
    pub unsafe fn open(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the file.
        Self::choose(&unsafe { Library::open(LIBRARY, path) }?)
    }

    fn find(names: &[&str]) -> Result<Self, LoadError> {
        Self::choose(&Library::find_in_toolkits(LIBRARY, names, "cuda_runtime")?)
    }

    /// Goes by what the library says, since a file can be renamed or linked to any name.
    fn choose(library: &Library) -> Result<Self, LoadError> {
        let path = library.path().to_owned();
        let table = v12::Runtime12::resolve(library);
        let mut version = 0;
        // SAFETY: this function has one signature in every version, and writes one integer.
        let reason = match unsafe { table.cudaRuntimeGetVersion(&mut version) } {
            Ok(cudaError::cudaSuccess) => {
                return match version.unsigned_abs() / 1000 {
                    12 => Ok(Self::V12(table)),
                    13 => Ok(Self::V13(v13::Runtime13::resolve(library))),
                    major => Err(LoadError::UnknownVersion { path, major }),
                };
            }
            Ok(error) => format!("cudaRuntimeGetVersion returned error {}", error.0),
            Err(missing) => missing.to_string(),
        };
        Err(LoadError::Broken { path, reason })
    }
}
