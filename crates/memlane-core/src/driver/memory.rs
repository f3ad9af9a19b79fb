//! Plain device memory, and questions about addresses. New memory is not zeroed, and size 0 is refused.

use std::ffi::{c_int, c_uint, c_void};

use memlane_sys::driver::{CUmemorytype, CUpointer_attribute};

use super::{DevicePtr, Driver};
use crate::{MemoryType, PointerAttributes, Result};

impl Driver {
    /// The card's free and total memory, in bytes.
    #[doc(alias = "cuMemGetInfo")]
    pub fn memory_info(self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are valid for one write.
        unsafe { call!(self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok((free, total))
    }

    /// Allocates device memory, aligned to at least 256 bytes.
    #[doc(alias = "cuMemAlloc")]
    pub fn alloc(self, bytes: usize) -> Result<DevicePtr> {
        let mut address = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(address)
    }

    /// Frees device or managed memory. It may wait for the whole device.
    ///
    /// # Safety
    /// The caller owns the allocation that starts at `address`, and nothing uses it any more.
    #[doc(alias = "cuMemFree")]
    pub unsafe fn free(self, address: DevicePtr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemFree_v2(address)) }
    }

    /// The start and size of the allocation that holds `address`.
    #[doc(alias = "cuMemGetAddressRange")]
    pub fn address_range(self, address: DevicePtr) -> Result<(DevicePtr, usize)> {
        let (mut base, mut bytes) = (0, 0);
        // SAFETY: both pointers are valid for one write, and the address is only looked up.
        unsafe { call!(self, cuMemGetAddressRange_v2(&mut base, &mut bytes, address)) }?;
        Ok((base, bytes))
    }

    /// What the driver knows of any address. It needs no current context.
    #[doc(alias = "cuPointerGetAttributes")]
    pub fn pointer_attributes(self, address: DevicePtr) -> Result<PointerAttributes> {
        let mut memory_type = CUmemorytype(0);
        let (mut managed, mut device, mut mapped): (c_uint, c_int, DevicePtr) = (0, -1, 0);
        let mut names = [
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        ];
        let mut values: [*mut c_void; 4] = [
            (&raw mut memory_type).cast(),
            (&raw mut managed).cast(),
            (&raw mut device).cast(),
            (&raw mut mapped).cast(),
        ];
        // The plural call accepts memory that the driver does not know, where the singular one fails.
        // SAFETY: each value has the type of its attribute, and the address is only looked up.
        unsafe {
            call!(self, cuPointerGetAttributes(4, names.as_mut_ptr(), values.as_mut_ptr(), address))
        }?;
        let memory_type = match memory_type {
            _ if managed != 0 => MemoryType::Device,
            CUmemorytype::CU_MEMORYTYPE_HOST => MemoryType::PageLocked,
            CUmemorytype::CU_MEMORYTYPE_DEVICE | CUmemorytype::CU_MEMORYTYPE_UNIFIED => {
                MemoryType::Device
            }
            CUmemorytype::CU_MEMORYTYPE_ARRAY => MemoryType::Array,
            _ => MemoryType::Host,
        };
        Ok(PointerAttributes::new(memory_type, managed != 0, device, mapped))
    }
}
