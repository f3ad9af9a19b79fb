//! Finds the devices of every platform, and their limits.
//!
//! GPUs come first, whichever platform they are on. Only `DriverMissing` and `NoDevice` mean that
//! the machine has no OpenCL; any other error is a broken installation.

#![forbid(unsafe_code)]

use memlane_core::opencl::{Context, Device, Platform};
use memlane_core::{Error, ErrorKind, Result};
use once_cell::sync::OnceCell;

use crate::backend::{BackendKind, Capabilities, DeviceInfo};
use crate::os::{PAGE, Process};

const NVIDIA: u32 = 0x10de;

/// What the one search of this process found.
struct Found {
    process: Process,
    devices: Vec<(Device, DeviceInfo)>,
}

/// Every device, of which there is at least one.
pub(crate) fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(found()?.devices.iter().map(|(_, info)| info.clone()).collect())
}

pub(super) fn device(index: usize) -> Result<Device> {
    let found = found()?;
    if !found.process.is_current() {
        // The driver's threads did not come along, so its first command would never finish.
        let message = "OpenCL was started before a fork, and works only in the parent process";
        return Err(Error::new(ErrorKind::Forked, message));
    }
    let missing = || Error::new(ErrorKind::NoDevice, format!("there is no device opencl:{index}"));
    found.devices.get(index).map(|(device, _)| *device).ok_or_else(missing)
}

/// Searches on one thread, since some drivers show no device to a second while they start.
fn found() -> Result<&'static Found> {
    static FOUND: OnceCell<Found> = OnceCell::new();
    FOUND.get_or_try_init(|| Ok(Found { process: Process::current(), devices: search()? }))
}

fn search() -> Result<Vec<(Device, DeviceInfo)>> {
    let (mut all, mut others) = (Vec::new(), Vec::new());
    for platform in Platform::all()? {
        for device in platform.devices()? {
            let info = DeviceInfo {
                backend: BackendKind::OpenCl,
                index: 0,
                name: device.name()?,
                total_memory: device.total_memory()?,
                is_gpu: device.is_gpu()?,
            };
            if info.is_gpu { &mut all } else { &mut others }.push((device, info));
        }
    }
    all.append(&mut others);
    if all.is_empty() {
        let message = "the OpenCL library finds no device; install the driver for one";
        return Err(Error::new(ErrorKind::NoDevice, message));
    }
    for (index, (_, info)) in all.iter_mut().enumerate() {
        info.index = index;
    }
    Ok(all)
}

pub(super) fn survey(device: Device, context: Context) -> Result<Capabilities> {
    let max_block = device.max_allocation()?;
    Ok(Capabilities {
        kind: BackendKind::OpenCl,
        index: 0,
        domain: context.as_raw().addr(),
        pointers: false,
        device_memory_on_host: false,
        disjoint_writes: false,
        queued_host_ops: false,
        copy_tables: false,
        packs: false,
        reads_registered_early: true,
        lazy_queues: true,
        allocates_zeros: false,
        host_kernels: false,
        concurrent_managed: false,
        pins_by_registering: false,
        argument_alignment: device.base_alignment()?.max(1),
        total_memory: device.total_memory()?,
        max_block,
        // Pinned memory is a buffer too, with a page to spare for its alignment.
        max_pinned_block: max_block - PAGE,
        numa_node: None,
    })
}

/// Whether the driver's own waits keep a core busy.
pub(super) fn spins_while_waiting(device: Device) -> Result<bool> {
    Ok(device.vendor_id()? == NVIDIA)
}
