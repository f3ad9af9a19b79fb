//! NVRTC, the compiler from CUDA C to PTX and cubin. Versions 12 and 13 share one table.

use std::path::Path;

use crate::LoadError;
pub use crate::generated::nvrtc::*;
use crate::loader::{Cached, Library, cached};

const LIBRARY: &str = "NVRTC";
/// The file names of versions 13 and 12.
const NAMES: [&str; 2] = if cfg!(windows) {
    ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    ["libnvrtc.so.13", "libnvrtc.so.12"]
};

impl Nvrtc {
    /// The first NVRTC found, of either version. Later calls repeat the first one's answer.
    ///
    /// The search covers the loader's path, `CUDA_HOME`, `CUDA_PATH`, `/usr/local/cuda` and
    /// `CONDA_PREFIX`. If those fail it runs Python, to learn where its wheels are.
    pub fn load() -> Result<&'static Self, LoadError> {
        static ANY: Cached<Nvrtc> = Cached::new();
        cached(&ANY, || Self::find(&NAMES))
    }

    /// As [`load`](Self::load), for one major version. A driver cannot run what a newer one compiles.
    pub fn load_major(major: u32) -> Result<&'static Self, LoadError> {
        static BY_MAJOR: [Cached<Nvrtc>; 2] = [const { Cached::new() }; 2];
        let index = match major {
            13 => 0,
            12 => 1,
            _ => {
                return Err(LoadError::UnknownVersion { path: "libnvrtc".into(), major });
            }
        };
        cached(&BY_MAJOR[index], || Self::find(&[NAMES[index]]))
    }

    /// Opens the library at `path`, and the `nvrtc-builtins` library beside it.
    ///
    /// # Safety
    /// The file must be an NVRTC library, or behave as one. Its initializers run.
    pub unsafe fn open(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the file.
        Ok(Self::with_builtins(&unsafe { Library::open(LIBRARY, path) }?))
    }

    fn find(names: &[&str]) -> Result<Self, LoadError> {
        Ok(Self::with_builtins(&Library::find_in_toolkits(LIBRARY, names, "cuda_nvrtc")?))
    }

    /// NVRTC opens its builtins by bare name when it compiles. Outside the loader's path, as in a
    /// wheel, that works only if they are already loaded.
    fn with_builtins(library: &Library) -> Self {
        let nvrtc = Self::resolve(library);
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are valid for one write.
        if unsafe { nvrtc.nvrtcVersion(&mut major, &mut minor) } == Ok(nvrtcResult::NVRTC_SUCCESS) {
            let name = if cfg!(windows) {
                format!("nvrtc-builtins64_{major}{minor}.dll")
            } else {
                format!("libnvrtc-builtins.so.{major}.{minor}")
            };
            // If this fails NVRTC may still find them itself, and its log says so if it cannot.
            // SAFETY: the file is part of the same installation as NVRTC.
            let _ = unsafe { Library::open(LIBRARY, &library.path().with_file_name(name)) };
        }
        nvrtc
    }
}
