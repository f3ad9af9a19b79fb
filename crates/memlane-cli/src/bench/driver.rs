//! The baseline: an ordinary `Vec` handed straight to the vendor's copy call, with nothing of
//! memlane's in between. Each copy is waited for, so nothing is in flight when memory is freed.

use std::ops::Range;
use std::ptr;

use anyhow::{Context as _, Result};
use memlane::{BackendKind, Device};
use memlane_core::{MemFlags, driver as cuda, opencl};

use super::lanes::{Direction, Lane};
use crate::sample;

pub(super) fn lane(device: &Device, len: usize) -> Result<Box<dyn Lane>> {
    let host = sample::generate(len)?;
    Ok(match device.backend() {
        BackendKind::Cuda => Box::new(Cuda::new(device, host)?),
        BackendKind::OpenCl => Box::new(OpenCl::new(device, host)?),
        _ => Box::new(Cpu { device: vec![0; len], host }),
    })
}

/// Undoes a step when dropped. The results are in by then, so a failure to free is of no interest.
struct Undo(Box<dyn FnMut() -> memlane::Result<()>>);

impl Undo {
    fn by(undo: impl FnMut() -> memlane::Result<()> + 'static) -> Self {
        Self(Box::new(undo))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = (self.0)();
    }
}

struct Cuda {
    driver: cuda::Driver,
    stream: cuda::Stream,
    device: cuda::DevicePtr,
    host: Vec<u8>,
    // Fields drop in this order, which is the reverse of their making.
    _held: [Undo; 2],
    _current: cuda::CurrentContext,
    _context: Undo,
}

impl Cuda {
    fn new(device: &Device, host: Vec<u8>) -> Result<Self> {
        let driver = cuda::Driver::load()?;
        let card = driver.device(u32::try_from(device.index())?)?;
        let context = driver.primary_context_retain(card)?;
        // SAFETY: each handle is released once, after its last use, and the context last of all.
        unsafe {
            let _context = Undo::by(move || driver.primary_context_release(card));
            let _current = driver.enter(context)?;
            let stream = driver.stream_create()?;
            let destroy = Undo::by(move || driver.stream_destroy(stream));
            let device = driver.alloc(host.len())?;
            let _held = [Undo::by(move || driver.free(device)), destroy];
            Ok(Self { driver, stream, device, host, _held, _current, _context })
        }
    }
}

impl Lane for Cuda {
    fn host(&mut self) -> &mut [u8] {
        &mut self.host
    }

    fn copy(&mut self, direction: Direction, range: Range<usize>) -> Result<()> {
        let Self { driver, stream, .. } = *self;
        let (device, bytes) = (self.device + range.start as cuda::DevicePtr, range.len());
        let host = self.host[range].as_mut_ptr();
        // SAFETY: the range is within the host's side, the device's is as long, and the copy ends
        // before the borrow does.
        unsafe {
            match direction {
                Direction::Upload => driver.upload_async(device, host, bytes, stream)?,
                Direction::Download => driver.download_async(host, device, bytes, stream)?,
            }
            Ok(driver.stream_synchronize(stream)?)
        }
    }
}

struct OpenCl {
    queue: opencl::Queue,
    device: opencl::Buffer,
    host: Vec<u8>,
    _held: [Undo; 3],
}

impl OpenCl {
    fn new(device: &Device, host: Vec<u8>) -> Result<Self> {
        let card = Self::find(device)?;
        let context = opencl::Context::create(card)?;
        // SAFETY: each handle is released once, after its last use. The buffer has no host pointer.
        unsafe {
            let release_context = Undo::by(move || context.release());
            let queue = opencl::Queue::create(context, card)?;
            let release_queue = Undo::by(move || queue.release());
            let flags = MemFlags::READ_WRITE;
            let device = opencl::Buffer::create(context, flags, host.len(), ptr::null_mut())?;
            let _held = [Undo::by(move || device.release()), release_queue, release_context];
            Ok(Self { queue, device, host, _held })
        }
    }

    /// memlane lists GPUs first, but keeps the driver's order among devices of one name.
    fn find(device: &Device) -> Result<opencl::Device> {
        let twins_before = (BackendKind::OpenCl.devices()?.iter())
            .filter(|other| other.index() < device.index() && other.name() == device.name())
            .count();
        (opencl::Platform::all()?.into_iter())
            .flat_map(|platform| platform.devices().unwrap_or_default())
            .filter(|card| card.name().is_ok_and(|name| name.trim() == device.name().trim()))
            .nth(twins_before)
            .with_context(|| format!("OpenCL no longer lists {}", device.name()))
    }
}

impl Lane for OpenCl {
    fn host(&mut self) -> &mut [u8] {
        &mut self.host
    }

    fn copy(&mut self, direction: Direction, range: Range<usize>) -> Result<()> {
        let (offset, bytes) = (range.start, range.len());
        let host = self.host[range].as_mut_ptr();
        // SAFETY: as for CUDA's copy; the event is ours to release.
        unsafe {
            let event = match direction {
                Direction::Upload => self.queue.write(self.device, offset, bytes, host)?,
                Direction::Download => self.queue.read(self.device, offset, bytes, host)?,
            };
            Ok(event.wait().and(event.release())?)
        }
    }
}

/// With no driver, the plain way is one thread's `memcpy`.
struct Cpu {
    host: Vec<u8>,
    device: Vec<u8>,
}

impl Lane for Cpu {
    fn host(&mut self) -> &mut [u8] {
        &mut self.host
    }

    fn copy(&mut self, direction: Direction, range: Range<usize>) -> Result<()> {
        let (host, device) = (&mut self.host[range.clone()], &mut self.device[range]);
        match direction {
            Direction::Upload => device.copy_from_slice(host),
            Direction::Download => host.copy_from_slice(device),
        }
        Ok(())
    }
}
