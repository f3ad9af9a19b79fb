//! Finds the cards and their limits.
//!
//! Only `DriverMissing` and `NoDevice` mean that the machine has no CUDA. Any other error is a
//! broken installation, which must not pass for an absent one.

#![forbid(unsafe_code)]

use memlane_core::driver::{Device, DeviceAttribute, Driver};
use memlane_core::{Error, ErrorKind, Result};
use memlane_sys::driver::CUresult;

use crate::backend::{BackendKind, Capabilities, DeviceInfo};
use crate::os;

/// Every card, of which there is at least one.
pub(crate) fn devices() -> Result<Vec<DeviceInfo>> {
    let driver = start()?;
    let describe = |ordinal: u32| {
        let device = driver.device(ordinal)?;
        Ok(DeviceInfo {
            backend: BackendKind::Cuda,
            index: ordinal as usize,
            name: driver.device_name(device)?,
            total_memory: driver.device_total_memory(device)?,
            is_gpu: true,
        })
    };
    match driver.device_count()? {
        0 => Err(Error::new(ErrorKind::NoDevice, "the CUDA driver finds no device")),
        count => (0..count).map(describe).collect(),
    }
}

pub(super) fn start() -> Result<Driver> {
    const STUB: i32 = CUresult::CUDA_ERROR_STUB_LIBRARY.0 as i32;
    const MISMATCH: i32 = CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH.0 as i32;
    const NOT_COMPATIBLE: i32 = CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE.0 as i32;
    Driver::load().map_err(|error| match error.code() {
        Some(STUB) => {
            let message =
                format!("the CUDA driver is only the toolkit's stub, which has no device: {error}");
            Error::new(ErrorKind::NoDevice, message)
        }
        Some(MISMATCH | NOT_COMPATIBLE) => error.context(
            "there is a version mismatch between the CUDA driver's library and its kernel module",
        ),
        _ => error,
    })
}

/// The statistics that decide how work is lowered.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) multiprocessors: usize,
    /// The longest pitch that the copy engines take.
    pub(super) max_pitch: usize,
    /// The shared memory that a block may have if its kernel asks.
    pub(super) max_shared_bytes: usize,
}

pub(super) fn survey(driver: Driver, device: Device) -> Result<(Capabilities, Limits)> {
    let attribute = |name| driver.device_attribute(device, name).map(|value| value as usize);
    let total_memory = driver.device_total_memory(device)?;
    let bus = driver.device_pci_bus_id(device).ok();
    let capabilities = Capabilities {
        kind: BackendKind::Cuda,
        index: device.as_raw() as usize,
        domain: Capabilities::CUDA_DOMAIN,
        pointers: true,
        device_memory_on_host: false,
        disjoint_writes: true,
        queued_host_ops: true,
        copy_tables: true,
        packs: true,
        blocking_copies: true,
        reads_registered_early: false,
        lazy_queues: false,
        bounded_queues: true,
        fails_alone: false,
        allocates_zeros: false,
        frees_wait: true,
        host_kernels: false,
        concurrent_managed: attribute(
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        )? != 0,
        pins_by_registering: attribute(
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED,
        )? != 0,
        argument_alignment: 1,
        total_memory,
        max_block: total_memory,
        max_pinned_block: usize::MAX,
        numa_node: bus.and_then(|bus| os::numa_node_of_pci_device(&bus)),
    };
    let limits = Limits {
        multiprocessors: attribute(DeviceAttribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_pitch: attribute(DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH)?,
        max_shared_bytes: attribute(
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?,
    };
    Ok((capabilities, limits))
}
