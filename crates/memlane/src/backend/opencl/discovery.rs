//! Finds the devices of every platform, and their limits.
//!
//! GPUs come first, whichever platform they are on. Only `DriverMissing` and `NoDevice` mean that
//! the machine has no OpenCL; any other error is a broken installation. A platform or a device that
//! cannot be used is left out, and hides no other.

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
    left_out: Vec<Error>,
}

/// Every device, of which there is at least one.
pub(crate) fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(found()?.devices.iter().map(|(_, info)| info.clone()).collect())
}

pub(crate) fn left_out() -> Vec<Error> {
    found().map_or(Vec::new(), |found| found.left_out.clone())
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
    FOUND.get_or_try_init(search)
}

fn search() -> Result<Found> {
    let (mut devices, mut left_out) = (Vec::new(), Vec::new());
    for platform in Platform::all()? {
        let name = platform.name().unwrap_or_default();
        let named = |error: Error| error.context(format!("the platform {name:?}"));
        let listed = platform.devices().map_err(|error| left_out.push(named(error)));
        for device in listed.unwrap_or_default() {
            match describe(platform, device) {
                Ok(info) => devices.push((device, info)),
                Err(error) => left_out.push(named(error)),
            }
        }
    }
    if devices.is_empty() {
        return Err(why_none(left_out));
    }
    devices.sort_by_key(|(_, info)| !info.is_gpu);
    for (index, (_, info)) in devices.iter_mut().enumerate() {
        info.index = index;
    }
    Ok(Found { process: Process::current(), devices, left_out })
}

/// A device that works, but not for us, is `NoDevice`.
fn describe(platform: Platform, device: Device) -> Result<DeviceInfo> {
    let name = device.name()?;
    let unfit = |why: &str| Err(Error::new(ErrorKind::NoDevice, format!("{name:?} {why}")));
    // An older driver has no entry for the calls that 1.2 added, and the loader jumps there anyway.
    let versions = [device.version(), platform.version()].into_iter().flatten();
    if let Some((major, minor)) = versions.filter_map(|it| parse_version(&it)).min()
        && (major, minor) < (1, 2)
    {
        return unfit(&format!("has only OpenCL {major}.{minor}, and memlane needs 1.2"));
    }
    if let Ok(false) = device.is_available() {
        return unfit("is not available");
    }
    let (total_memory, is_gpu) = (device.total_memory()?, device.is_gpu()?);
    Ok(DeviceInfo { backend: BackendKind::OpenCl, index: 0, name, total_memory, is_gpu })
}

/// Reads `OpenCL 1.2`, and whatever the vendor puts after it.
fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers =
        text.strip_prefix("OpenCL")?.trim_start().split(|it: char| !it.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// A failure comes first, so that a broken driver is not taken for an absent one.
fn why_none(left_out: Vec<Error>) -> Error {
    if let Some(failure) = left_out.iter().find(|error| error.kind() != ErrorKind::NoDevice) {
        return failure.clone();
    }
    let reasons: Vec<_> = left_out.iter().map(Error::to_string).collect();
    let message = match reasons.is_empty() {
        true => "the OpenCL library finds no device; install the driver for one".to_owned(),
        false => format!("no OpenCL device can be used: {}", reasons.join("; ")),
    };
    Error::new(ErrorKind::NoDevice, message)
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
        blocking_copies: false,
        reads_registered_early: true,
        lazy_queues: true,
        bounded_queues: false,
        fails_alone: false,
        allocates_zeros: false,
        frees_wait: false,
        host_kernels: false,
        concurrent_managed: false,
        pins_by_registering: false,
        argument_alignment: device.base_alignment()?.max(1),
        total_memory: device.total_memory()?,
        max_block,
        // Pinned memory is a buffer too, with a page to spare for its alignment.
        max_pinned_block: max_block.saturating_sub(PAGE),
        numa_node: None,
    })
}

/// Whether the driver's own waits keep a core busy.
pub(super) fn spins_while_waiting(device: Device) -> Result<bool> {
    Ok(device.vendor_id()? == NVIDIA)
}
