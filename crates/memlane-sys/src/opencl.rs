//! The OpenCL API, with the constants of version 3.0.
//!
//! The header's constants are untyped macros. Here they are `u32`, or `i32` if negative, and need a
//! conversion where a call takes a 64-bit field such as [`cl_mem_flags`].

use std::path::Path;

use crate::LoadError;
pub use crate::generated::opencl::*;
use crate::loader::{Cached, Library, cached};

const LIBRARY: &str = "the OpenCL loader";
const NAMES: &[&str] = if cfg!(windows) {
    &["OpenCL.dll"]
} else if cfg!(target_os = "macos") {
    &["/System/Library/Frameworks/OpenCL.framework/OpenCL"]
} else {
    &["libOpenCL.so.1", "libOpenCL.so"]
};

/// What `clGetPlatformIDs` returns when the loader is installed but no platform is.
pub const CL_PLATFORM_NOT_FOUND_KHR: cl_int = -1001;

impl OpenCl {
    /// The system's OpenCL loader. The first call searches for it, and later ones repeat that answer.
    ///
    /// An OpenCL library that the program already has comes first. That is how tools such as
    /// Oclgrind take a program's calls, and going around one mixes two drivers' objects.
    pub fn load() -> Result<&'static Self, LoadError> {
        static OPENCL: Cached<OpenCl> = Cached::new();
        cached(&OPENCL, || {
            #[cfg(unix)]
            if let Some(linked) = Library::already_linked("clGetPlatformIDs") {
                return Ok(Self::resolve(&linked));
            }
            Ok(Self::resolve(&Library::find(LIBRARY, NAMES)?))
        })
    }

    /// Opens the library at `path`.
    ///
    /// # Safety
    /// The file must be an OpenCL library, or behave as one. Its initializers run.
    pub unsafe fn open(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the file.
        Ok(Self::resolve(&unsafe { Library::open(LIBRARY, path) }?))
    }
}
