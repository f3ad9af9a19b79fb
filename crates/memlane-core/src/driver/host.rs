//! Page-locked host memory, allocated or registered. One copy must stay within one such range.

use std::ptr;

use memlane_sys::driver as sys;

use super::{DevicePtr, Driver};
use crate::Result;

bitflags::bitflags! {
    /// Options for [`Driver::host_alloc`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct HostAllocFlags: u32 {
        /// It is page-locked for every context.
        const PORTABLE = sys::CU_MEMHOSTALLOC_PORTABLE;
        /// Kernels can reach it.
        const DEVICE_MAP = sys::CU_MEMHOSTALLOC_DEVICEMAP;
        /// It bypasses the host's caches, which makes host reads very slow.
        const WRITE_COMBINED = sys::CU_MEMHOSTALLOC_WRITECOMBINED;
    }

    /// Options for [`Driver::host_register`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct HostRegisterFlags: u32 {
        /// It is page-locked for every context.
        const PORTABLE = sys::CU_MEMHOSTREGISTER_PORTABLE;
        /// Kernels can reach it.
        const DEVICE_MAP = sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        /// The device only reads it.
        const READ_ONLY = sys::CU_MEMHOSTREGISTER_READ_ONLY;
    }
}

impl Driver {
    /// Allocates page-locked memory. It is not zeroed.
    #[doc(alias = "cuMemHostAlloc")]
    pub fn host_alloc(self, bytes: usize, flags: HostAllocFlags) -> Result<*mut u8> {
        let mut memory = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuMemHostAlloc(&mut memory, bytes, flags.bits())) }?;
        Ok(memory.cast())
    }

    /// Frees what [`host_alloc`](Self::host_alloc) returned.
    ///
    /// # Safety
    /// The caller owns the allocation, and nothing uses it any more.
    #[doc(alias = "cuMemFreeHost")]
    pub unsafe fn host_free(self, memory: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemFreeHost(memory.cast())) }
    }

    /// Page-locks exactly these bytes. Two ranges may share a page, but may not overlap.
    ///
    /// # Safety
    /// The memory stays allocated until it is unregistered.
    #[doc(alias = "cuMemHostRegister")]
    pub unsafe fn host_register(
        self,
        memory: *mut u8,
        bytes: usize,
        flags: HostRegisterFlags,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemHostRegister_v2(memory.cast(), bytes, flags.bits())) }
    }

    /// Ends the registration that starts at `memory`.
    ///
    /// # Safety
    /// The caller owns the registration, and no device work uses it any more.
    #[doc(alias = "cuMemHostUnregister")]
    pub unsafe fn host_unregister(self, memory: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemHostUnregister(memory.cast())) }
    }

    /// The address by which kernels reach page-locked memory. It may differ from the host's.
    #[doc(alias = "cuMemHostGetDevicePointer")]
    pub fn host_device_address(self, memory: *const u8) -> Result<DevicePtr> {
        let (mut address, memory) = (0, memory.cast_mut().cast());
        // SAFETY: the first pointer is valid for one write, and the second is only looked up.
        unsafe { call!(self, cuMemHostGetDevicePointer_v2(&mut address, memory, 0)) }?;
        Ok(address)
    }
}
