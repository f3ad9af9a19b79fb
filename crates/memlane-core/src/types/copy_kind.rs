//! The direction of a copy, numbered as in the CUDA runtime.

use std::fmt;

use memlane_sys::runtime::cudaMemcpyKind;
use num_enum::{IntoPrimitive, TryFromPrimitive};

/// Which of host and device a copy reads, and which it writes.
///
/// ```
/// use memlane_core::MemoryCopyKind;
/// use memlane_sys::runtime::cudaMemcpyKind;
///
/// assert_eq!(MemoryCopyKind::DeviceToHost.to_string(), "cudaMemcpyDeviceToHost");
/// assert_eq!(MemoryCopyKind::from(cudaMemcpyKind(99)), MemoryCopyKind::Default);
/// assert!(MemoryCopyKind::try_from(99_u32).is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoPrimitive, TryFromPrimitive)]
#[non_exhaustive]
#[repr(u32)]
#[doc(alias = "cudaMemcpyKind")]
pub enum MemoryCopyKind {
    /// Both ends are in host memory.
    HostToHost = 0,
    /// An upload.
    HostToDevice = 1,
    /// A download.
    DeviceToHost = 2,
    /// Both ends are in device memory.
    DeviceToDevice = 3,
    /// The driver works out the direction from the two addresses.
    Default = 4,
}

/// Shows the C name.
impl fmt::Display for MemoryCopyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::HostToHost => "cudaMemcpyHostToHost",
            Self::HostToDevice => "cudaMemcpyHostToDevice",
            Self::DeviceToHost => "cudaMemcpyDeviceToHost",
            Self::DeviceToDevice => "cudaMemcpyDeviceToDevice",
            Self::Default => "cudaMemcpyDefault",
        })
    }
}

impl From<MemoryCopyKind> for cudaMemcpyKind {
    fn from(kind: MemoryCopyKind) -> Self {
        Self(kind.into())
    }
}

/// An unknown value becomes [`MemoryCopyKind::Default`], which is right for any pair of addresses.
impl From<cudaMemcpyKind> for MemoryCopyKind {
    fn from(kind: cudaMemcpyKind) -> Self {
        Self::try_from(kind.0).unwrap_or(Self::Default)
    }
}
