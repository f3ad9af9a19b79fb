//! A buffer's place and access limits. Every value here converts to flags that OpenCL accepts together.

use memlane_sys::opencl::cl_mem_flags;

use super::mem_flags::{MemFlags, MemLocationMemFlags};

/// Where a buffer's storage comes from, and whether it starts with the caller's data.
///
/// ```
/// use memlane_core::{MemFlags, MemLocation};
///
/// assert_eq!(MemFlags::from(MemLocation::KeepInPlace), MemFlags::USE_HOST_PTR);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemLocation {
    /// The caller's host memory is the storage, and must outlive the buffer: `CL_MEM_USE_HOST_PTR`.
    KeepInPlace = 8,
    /// New storage, with no data given.
    ///
    /// Despite the name this is `CL_MEM_ALLOC_HOST_PTR`: memory that the **host** can reach, which
    /// on a discrete card is usually pinned host memory.
    AllocOnDevice = 16,
    /// New storage that starts as a copy of the caller's data: `CL_MEM_COPY_HOST_PTR`.
    CopyToDevice = 32,
    /// Storage as for [`AllocOnDevice`](Self::AllocOnDevice), that starts as a copy of the caller's data.
    ForceCopyToDevice = 48,
}

/// What kernels may do with a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum KernelAccess {
    /// Read and write it.
    #[default]
    ReadWrite = 1,
    /// Only write it.
    WriteOnly = 2,
    /// Only read it.
    ReadOnly = 4,
}

/// What the host may do with a buffer once it exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HostAccess {
    /// Upload and download.
    #[default]
    ReadWrite = 0,
    /// Only upload.
    WriteOnly = 128,
    /// Only download.
    ReadOnly = 256,
    /// Neither.
    NoAccess = 512,
}

/// A [`MemLocation`] with the access that kernels and the host get.
///
/// ```
/// use memlane_core::{HostAccess, KernelAccess, MemConfig, MemFlags, MemLocation};
///
/// let weights = MemConfig::new(MemLocation::CopyToDevice)
///     .with_kernel_access(KernelAccess::ReadOnly)
///     .with_host_access(HostAccess::NoAccess);
/// assert_eq!(MemFlags::from(weights).bits(), 32 + 4 + 512);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MemConfig {
    /// Where the storage comes from.
    pub location: MemLocation,
    /// What kernels may do.
    pub kernel_access: KernelAccess,
    /// What the host may do.
    pub host_access: HostAccess,
}

impl MemConfig {
    /// A buffer at `location` that both sides may read and write.
    pub const fn new(location: MemLocation) -> Self {
        Self {
            location,
            kernel_access: KernelAccess::ReadWrite,
            host_access: HostAccess::ReadWrite,
        }
    }

    /// Sets what kernels may do.
    #[must_use]
    pub const fn with_kernel_access(self, kernel_access: KernelAccess) -> Self {
        Self { kernel_access, ..self }
    }

    /// Sets what the host may do.
    #[must_use]
    pub const fn with_host_access(self, host_access: HostAccess) -> Self {
        Self { host_access, ..self }
    }
}

/// [`MemLocation::AllocOnDevice`], the one location that needs no data, with full access.
impl Default for MemConfig {
    fn default() -> Self {
        Self::new(MemLocation::AllocOnDevice)
    }
}

impl From<MemLocation> for MemConfig {
    fn from(location: MemLocation) -> Self {
        Self::new(location)
    }
}

impl From<MemLocation> for MemLocationMemFlags {
    fn from(location: MemLocation) -> Self {
        Self::from_bits_retain(location.into())
    }
}

macro_rules! into_flags {
    ($($value:ident: $type:ty => $bits:expr;)*) => {$(
        impl From<$type> for cl_mem_flags {
            fn from($value: $type) -> Self {
                $bits
            }
        }

        impl From<$type> for MemFlags {
            fn from($value: $type) -> Self {
                Self::from_bits_retain($value.into())
            }
        }
    )*};
}

into_flags! {
    location: MemLocation => location as Self;
    access: KernelAccess => access as Self;
    access: HostAccess => access as Self;
    config: MemConfig => config.location as Self | config.kernel_access as Self | config.host_access as Self;
}
