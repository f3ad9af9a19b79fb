//! The CUDA driver API, for drivers from 12.0 on.
//!
//! Functions go by their exact exported names. A name without a suffix is always the original
//! function, even where a current C header redirects it to a newer one.

use std::path::Path;
use std::ptr;

use crate::LoadError;
pub use crate::generated::driver::*;
use crate::loader::{Cached, Library, cached};

const LIBRARY: &str = "the CUDA driver";
const NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };

// The header defines these four with casts, which bindgen leaves out.

/// The stream that synchronizes with every blocking stream.
pub const CU_STREAM_LEGACY: CUstream = ptr::without_provenance_mut(1);
/// The calling thread's own default stream.
pub const CU_STREAM_PER_THREAD: CUstream = ptr::without_provenance_mut(2);
/// The host, where a call takes a device.
pub const CU_DEVICE_CPU: CUdevice = -1;
/// No device, where a call reports one.
pub const CU_DEVICE_INVALID: CUdevice = -2;

impl Driver {
    /// The system's driver. The first call searches for it, and later ones repeat that answer.
    ///
    /// This does not call `cuInit`.
    pub fn load() -> Result<&'static Self, LoadError> {
        static DRIVER: Cached<Driver> = Cached::new();
        cached(&DRIVER, || Ok(Self::resolve(&Library::find(LIBRARY, NAMES)?)))
    }

    /// Opens the library at `path`.
    ///
    /// # Safety
    /// The file must be a CUDA driver library, or behave as one. Its initializers run.
    pub unsafe fn open(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the file.
        Ok(Self::resolve(&unsafe { Library::open(LIBRARY, path) }?))
    }
}
