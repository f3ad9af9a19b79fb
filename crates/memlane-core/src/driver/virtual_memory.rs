//! Addresses and device memory, obtained apart and joined by mapping.
//!
//! Every size and address here is a multiple of the [granularity](Driver::virtual_granularity).

use memlane_sys::driver::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationType, CUmemLocation,
    CUmemLocationType,
};

use super::{Device, DeviceAttribute, DevicePtr, Driver, PhysicalMemory};
use crate::Result;

fn location(device: Device) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device.0 }
}

fn properties(device: Device) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: location(device),
        ..Default::default()
    }
}

/// What else may reach [physical memory](Driver::physical_create_shared), besides cards. Memory from
/// `cuMemAlloc` allows all that the card can do, but physical memory only what was asked for.
///
/// ```
/// let mut sharing = memlane_core::driver::PhysicalSharing::default(); // none
/// sharing.rdma = true;
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PhysicalSharing {
    /// Network adapters, by GPUDirect RDMA.
    pub rdma: bool,
    /// Other processes, to which it is exported as a file descriptor.
    pub file_descriptor: bool,
}

impl Driver {
    /// The smallest piece that can be mapped, in bytes.
    #[doc(alias = "cuMemGetAllocationGranularity")]
    pub fn virtual_granularity(self, device: Device) -> Result<usize> {
        let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let mut bytes = 0;
        // SAFETY: both pointers are to locals of the right type.
        unsafe {
            call!(self, cuMemGetAllocationGranularity(&mut bytes, &properties(device), minimum))
        }?;
        Ok(bytes)
    }

    /// Reserves addresses, with no memory behind them.
    #[doc(alias = "cuMemAddressReserve")]
    pub fn address_reserve(self, bytes: usize) -> Result<DevicePtr> {
        let mut address = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuMemAddressReserve(&mut address, bytes, 0, 0, 0)) }?;
        Ok(address)
    }

    /// Gives back a whole reservation.
    ///
    /// # Safety
    /// The caller owns it, and nothing is mapped in it.
    #[doc(alias = "cuMemAddressFree")]
    pub unsafe fn address_free(self, address: DevicePtr, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemAddressFree(address, bytes)) }
    }

    /// Allocates memory that has no address yet. It is not zeroed.
    #[doc(alias = "cuMemCreate")]
    pub fn physical_create(self, device: Device, bytes: usize) -> Result<PhysicalMemory> {
        self.physical_create_shared(device, bytes, PhysicalSharing::default())
    }

    /// All the sharing that the card supports.
    pub fn physical_sharing(self, device: Device) -> Result<PhysicalSharing> {
        let has = |attribute| self.device_attribute(device, attribute).map(|value| value != 0);
        Ok(PhysicalSharing {
            rdma: has(
                DeviceAttribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
            )?,
            file_descriptor: has(
                DeviceAttribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            )?,
        })
    }

    /// Like [`physical_create`](Self::physical_create), for memory that others may be given.
    pub fn physical_create_shared(
        self,
        device: Device,
        bytes: usize,
        sharing: PhysicalSharing,
    ) -> Result<PhysicalMemory> {
        let (mut memory, mut properties) = (0, properties(device));
        properties.allocFlags.gpuDirectRDMACapable = sharing.rdma.into();
        if sharing.file_descriptor {
            properties.requestedHandleTypes =
                CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        }
        // SAFETY: both pointers are to locals of the right type.
        unsafe { call!(self, cuMemCreate(&mut memory, bytes, &properties, 0)) }?;
        Ok(PhysicalMemory(memory))
    }

    /// Gives up the handle. The memory itself lasts until it is unmapped everywhere.
    ///
    /// # Safety
    /// The caller owns the live handle, and does not use it again.
    #[doc(alias = "cuMemRelease")]
    pub unsafe fn physical_release(self, memory: PhysicalMemory) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemRelease(memory.0)) }
    }

    /// Puts `memory` at `address`. It is unusable until [`allow_access`](Self::allow_access).
    ///
    /// # Safety
    /// The handle is live, and the range is an unmapped part of the caller's reservation.
    #[doc(alias = "cuMemMap")]
    pub unsafe fn map(
        self,
        address: DevicePtr,
        bytes: usize,
        memory: PhysicalMemory,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemMap(address, bytes, 0, memory.0, 0)) }
    }

    /// Lets `device` read and write a mapped range.
    ///
    /// # Safety
    /// The caller owns the mapping.
    #[doc(alias = "cuMemSetAccess")]
    pub unsafe fn allow_access(
        self,
        address: DevicePtr,
        bytes: usize,
        device: Device,
    ) -> Result<()> {
        let access = CUmemAccessDesc {
            location: location(device),
            flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the caller's promise, and there is one descriptor.
        unsafe { call!(self, cuMemSetAccess(address, bytes, &access, 1)) }
    }

    /// Undoes a [`map`](Self::map), or several that lie side by side. Part of one cannot be undone.
    ///
    /// # Safety
    /// The caller owns the mapping, and nothing uses it any more.
    #[doc(alias = "cuMemUnmap")]
    pub unsafe fn unmap(self, address: DevicePtr, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemUnmap(address, bytes)) }
    }
}
