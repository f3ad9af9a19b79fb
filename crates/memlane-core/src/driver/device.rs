//! Listing and describing cards. The driver checks a device's number, so these calls are safe.

use std::ffi::c_int;

use memlane_sys::driver::CUuuid;

use super::{Device, DeviceAttribute, Driver, until_nul};
use crate::Result;

impl Driver {
    /// How many cards the process can see.
    #[doc(alias = "cuDeviceGetCount")]
    pub fn device_count(self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        Ok(count as u32)
    }

    /// The card with this ordinal.
    #[doc(alias = "cuDeviceGet")]
    pub fn device(self, ordinal: u32) -> Result<Device> {
        let mut device = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDeviceGet(&mut device, ordinal as c_int)) }?;
        Ok(Device(device))
    }

    /// The product's name.
    #[doc(alias = "cuDeviceGetName")]
    pub fn device_name(self, device: Device) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the buffer has the stated length.
        unsafe {
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device.0))
        }?;
        Ok(until_nul(&name))
    }

    /// An identity that is the same in every process, as ordinals are not.
    #[doc(alias = "cuDeviceGetUuid")]
    pub fn device_uuid(self, device: Device) -> Result<[u8; 16]> {
        let mut uuid = CUuuid::default();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDeviceGetUuid_v2(&mut uuid, device.0)) }?;
        Ok(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]))
    }

    /// The card's PCI address, in lower case as Linux spells it: `0000:3b:00.0`.
    #[doc(alias = "cuDeviceGetPCIBusId")]
    pub fn device_pci_bus_id(self, device: Device) -> Result<String> {
        let mut id = [0_u8; 32];
        // SAFETY: the buffer has the stated length.
        unsafe {
            call!(self, cuDeviceGetPCIBusId(id.as_mut_ptr().cast(), id.len() as c_int, device.0))
        }?;
        Ok(until_nul(&id).to_ascii_lowercase())
    }

    /// The size of the card's memory in bytes.
    #[doc(alias = "cuDeviceTotalMem")]
    pub fn device_total_memory(self, device: Device) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDeviceTotalMem_v2(&mut bytes, device.0)) }?;
        Ok(bytes)
    }

    /// One limit or ability of the card. An attribute newer than the driver is an invalid argument.
    #[doc(alias = "cuDeviceGetAttribute")]
    pub fn device_attribute(self, device: Device, attribute: DeviceAttribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, device.0)) }?;
        Ok(value)
    }

    /// The card's architecture, as major and minor.
    pub fn compute_capability(self, device: Device) -> Result<(u32, u32)> {
        let major = self.device_attribute(
            device,
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        )?;
        let minor = self.device_attribute(
            device,
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )?;
        Ok((major as u32, minor as u32))
    }

    /// Whether `device` can reach `peer`'s memory directly.
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(self, device: Device, peer: Device) -> Result<bool> {
        let mut can = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDeviceCanAccessPeer(&mut can, device.0, peer.0)) }?;
        Ok(can != 0)
    }
}
