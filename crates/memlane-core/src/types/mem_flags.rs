//! OpenCL's buffer flags as typed sets.

use memlane_sys::opencl::{self as cl, cl_mem_flags};

bitflags::bitflags! {
    /// The flags that an OpenCL buffer or image is created with.
    ///
    /// ```
    /// use memlane_core::{KernelAccess, MemFlags, MemLocation};
    ///
    /// let flags = MemFlags::from(MemLocation::CopyToDevice) | KernelAccess::ReadOnly.into();
    /// assert_eq!(flags, MemFlags::COPY_HOST_PTR | MemFlags::READ_ONLY);
    /// ```
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[doc(alias = "cl_mem_flags")]
    pub struct MemFlags: cl_mem_flags {
        /// Kernels may read and write.
        const READ_WRITE = cl::CL_MEM_READ_WRITE as cl_mem_flags;
        /// Kernels may only write.
        const WRITE_ONLY = cl::CL_MEM_WRITE_ONLY as cl_mem_flags;
        /// Kernels may only read.
        const READ_ONLY = cl::CL_MEM_READ_ONLY as cl_mem_flags;
        /// The caller's host memory is the storage.
        const USE_HOST_PTR = cl::CL_MEM_USE_HOST_PTR as cl_mem_flags;
        /// The driver allocates storage that the host can reach.
        const ALLOC_HOST_PTR = cl::CL_MEM_ALLOC_HOST_PTR as cl_mem_flags;
        /// The storage starts as a copy of the caller's host memory.
        const COPY_HOST_PTR = cl::CL_MEM_COPY_HOST_PTR as cl_mem_flags;
        /// The host may only write.
        const HOST_WRITE_ONLY = cl::CL_MEM_HOST_WRITE_ONLY as cl_mem_flags;
        /// The host may only read.
        const HOST_READ_ONLY = cl::CL_MEM_HOST_READ_ONLY as cl_mem_flags;
        /// The host may neither read nor write.
        const HOST_NO_ACCESS = cl::CL_MEM_HOST_NO_ACCESS as cl_mem_flags;
    }

    /// The part of [`MemFlags`] that says where the storage is, named after [`MemLocation`](crate::MemLocation).
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct MemLocationMemFlags: cl_mem_flags {
        /// [`MemFlags::USE_HOST_PTR`].
        const KEEP_IN_PLACE = MemFlags::USE_HOST_PTR.bits();
        /// [`MemFlags::ALLOC_HOST_PTR`].
        const ALLOC_ON_DEVICE = MemFlags::ALLOC_HOST_PTR.bits();
        /// [`MemFlags::COPY_HOST_PTR`].
        const COPY_TO_DEVICE = MemFlags::COPY_HOST_PTR.bits();
        /// [`MemFlags::ALLOC_HOST_PTR`] with [`MemFlags::COPY_HOST_PTR`].
        const FORCE_COPY_TO_DEVICE = Self::ALLOC_ON_DEVICE.bits() | Self::COPY_TO_DEVICE.bits();
    }
}

impl From<MemLocationMemFlags> for MemFlags {
    fn from(flags: MemLocationMemFlags) -> Self {
        Self::from_bits_retain(flags.bits())
    }
}

impl From<MemFlags> for cl_mem_flags {
    fn from(flags: MemFlags) -> Self {
        flags.bits()
    }
}
