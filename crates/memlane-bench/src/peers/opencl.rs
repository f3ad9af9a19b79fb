//! Raw OpenCL: one buffer on the device, and one mapped as pinned memory.

use std::ptr;

use anyhow::{Context as _, Result};
use memlane_core::MemFlags;
use memlane_core::opencl::{Buffer, Context, Event, MapAccess, Platform, Queue};

use super::Direction;
use crate::data;

pub(crate) struct OpenCl {
    context: Context,
    queue: Queue,
    on_device: Buffer,
    on_host: Buffer,
    mapped: *mut u8,
    bytes: usize,
}

impl OpenCl {
    /// Opens the device with this product name, with `data` in the mapped buffer.
    pub(crate) fn open(name: &str, data: &[u8]) -> Result<Self> {
        let platforms = Platform::all()?.into_iter();
        let mut devices = platforms.flat_map(|platform| platform.devices().unwrap_or_default());
        let device = devices
            .find(|device| device.name().is_ok_and(|other| other.trim() == name.trim()))
            .with_context(|| format!("no OpenCL device is called {name}"))?;
        let (context, bytes) = (Context::create(device)?, data.len());
        // SAFETY: every handle is live, and the mapping has `bytes` once its event has ended.
        unsafe {
            let queue = Queue::create(context, device)?;
            let create = |flags| Buffer::create(context, flags, bytes, ptr::null_mut());
            let on_device = create(MemFlags::READ_WRITE)?;
            let on_host = create(MemFlags::READ_WRITE | MemFlags::ALLOC_HOST_PTR)?;
            let (mapped, event) = queue.map(on_host, 0, bytes, MapAccess::ReadWrite)?;
            finish(event)?;
            data::copy(data, std::slice::from_raw_parts_mut(mapped, bytes));
            Ok(Self { context, queue, on_device, on_host, mapped, bytes })
        }
    }

    pub(crate) fn write(&self, source: &[u8]) -> Result<()> {
        // SAFETY: the driver checks the length, and has finished with the slice on return.
        unsafe { finish(self.queue.write(self.on_device, 0, source.len(), source.as_ptr())?) }
    }

    pub(crate) fn read(&self, target: &mut [u8]) -> Result<()> {
        // SAFETY: the driver checks the length, and has finished with the slice on return.
        unsafe { finish(self.queue.read(self.on_device, 0, target.len(), target.as_mut_ptr())?) }
    }

    /// Copies between the two buffers, at the link's limit.
    pub(crate) fn copy_mapped(&self, direction: Direction) -> Result<()> {
        // SAFETY: the mapping lasts until `drop`, and no other reference to it exists.
        let mapped = unsafe { std::slice::from_raw_parts_mut(self.mapped, self.bytes) };
        match direction {
            Direction::Up => self.write(mapped),
            Direction::Down => self.read(mapped),
        }
    }
}

/// # Safety
/// The event is live, and the caller owns it.
unsafe fn finish(event: Event) -> Result<()> {
    // SAFETY: the caller's promise.
    Ok(unsafe { event.wait().and(event.release()) }?)
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        // SAFETY: each handle is ours, and is not used again.
        unsafe {
            let _ = self.queue.unmap(self.on_host, self.mapped).map(|event| finish(event));
            let _ = self.on_host.release().and(self.on_device.release());
            let _ = self.queue.release().and(self.context.release());
        }
    }
}
