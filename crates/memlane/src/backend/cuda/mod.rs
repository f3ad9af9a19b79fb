//! The CUDA backend, on the driver API and the device's primary context.
//!
//! Other libraries share that context and the calling thread. So flags are set only on request, and
//! every call leaves the thread's current context and capture mode as it found them.

mod array;
mod binary;
mod blocking;
mod built_in;
mod capture;
mod discovery;
mod events;
mod foreign;
mod graph;
mod hints;
mod ipc;
mod lower;
mod module;
mod peers;
mod ptx;
mod stream;
mod virtual_memory;

use std::ptr;

use memlane_core::driver::{
    CaptureStatus, Context, Device, DevicePtr, Driver, HostAllocFlags, HostRegisterFlags,
};
use memlane_core::{ContextFlags, Result};

use super::{
    ArrayLayout, Backend, BlockingCopy, Capabilities, Code, EventId, Function, ModuleId, Op, Place,
    QueueId, Space, Waiting,
};
use built_in::BuiltIns;
use capture::Relaxed;
use discovery::Limits;
pub(crate) use discovery::devices;
use events::{Events, event};
pub(crate) use foreign::memory_type_at;
use peers::Peers;
use stream::{StreamSink, stream};

/// Opens one of the [`devices`].
pub(crate) fn open(index: usize, flags: Option<ContextFlags>) -> Result<Box<dyn Backend>> {
    let driver = discovery::start()?;
    let _relaxed = Relaxed::new(driver);
    let device = driver.device(index as u32)?;
    let (capabilities, limits) = discovery::survey(driver, device)?;
    let peers = Peers::new(driver)?;
    if let Some(flags) = flags {
        driver.primary_context_set_flags(device, flags)?;
    }
    Ok(Box::new(Cuda {
        driver,
        device,
        context: driver.primary_context_retain(device)?,
        capabilities,
        limits,
        built_ins: BuiltIns::new(driver),
        events: Events::new(driver),
        peers,
    }))
}

/// A card, and one reference to its primary context.
struct Cuda {
    driver: Driver,
    device: Device,
    context: Context,
    capabilities: Capabilities,
    limits: Limits,
    built_ins: BuiltIns,
    events: Events,
    peers: Peers,
}

impl Cuda {
    /// The block of page-locked memory that starts at `host`.
    fn pinned_block(&self, host: *mut u8) -> Result<Place> {
        let address = self.driver.host_device_address(host)?;
        Ok(block(Space::Pinned, address, host.expose_provenance()))
    }
}

fn block(space: Space, address: DevicePtr, host: usize) -> Place {
    Place { space, handle: address as usize, host, offset: 0 }
}

impl Backend for Cuda {
    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn flags(&self) -> Result<ContextFlags> {
        self.driver.primary_context_flags(self.device)
    }

    fn free_memory(&self) -> Result<Option<usize>> {
        let _current = self.enter()?;
        Ok(Some(self.driver.memory_info()?.0))
    }

    fn foreign(&self) -> &dyn super::Foreign {
        self
    }

    fn ipc(&self) -> Option<&dyn super::Ipc> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn super::VirtualMemory> {
        Some(self)
    }

    fn hints(&self) -> Option<&dyn super::Hints> {
        Some(self)
    }

    fn graphs(&self) -> Option<&dyn super::Graphs> {
        Some(self)
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Place> {
        let _current = self.enter()?;
        match space {
            Space::Device => Ok(block(space, self.driver.alloc(bytes)?, 0)),
            Space::Managed => self
                .driver
                .alloc_managed(bytes)
                .map(|address| block(space, address, address as usize)),
            Space::Array => unreachable!("an array needs a layout"),
            Space::Pinned => {
                let host = self
                    .driver
                    .host_alloc(bytes, HostAllocFlags::PORTABLE | HostAllocFlags::DEVICE_MAP)?;
                // SAFETY: the memory is new, and nobody else knows of it.
                self.pinned_block(host)
                    .inspect_err(|_| drop(unsafe { self.driver.host_free(host) }))
            }
        }
    }

    fn create_array(&self, layout: ArrayLayout) -> Result<Place> {
        let _current = self.enter()?;
        self.make_array(layout)
    }

    unsafe fn free(&self, block: Place, _bytes: usize) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: `allocate` made the block in this space, and all work on it has finished.
        unsafe {
            match block.space {
                Space::Device | Space::Managed => self.driver.free(block.handle as DevicePtr),
                Space::Array => self.free_array(block),
                Space::Pinned => {
                    self.driver.host_free(ptr::with_exposed_provenance_mut(block.host))
                }
            }
        }
    }

    unsafe fn register(&self, host: usize, bytes: usize) -> Result<Place> {
        let _current = self.enter()?;
        let host = ptr::with_exposed_provenance_mut(host);
        // SAFETY: the caller keeps the memory until it is unregistered, and no work uses it yet.
        unsafe {
            self.driver.host_register(
                host,
                bytes,
                HostRegisterFlags::PORTABLE | HostRegisterFlags::DEVICE_MAP,
            )?;
            self.pinned_block(host).inspect_err(|_| drop(self.driver.host_unregister(host)))
        }
    }

    unsafe fn unregister(&self, block: Place) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: `register` made the block, and all work on it has finished.
        unsafe { self.driver.host_unregister(ptr::with_exposed_provenance_mut(block.host)) }
    }

    fn connect(&self, peer: &dyn Backend) -> Result<bool> {
        self.connect_to(
            peer.capabilities().index,
            Context::from_raw(peer.foreign().raw_context().cast()),
        )
    }

    fn create_queue(&self, priority: super::StreamPriority) -> Result<QueueId> {
        let _current = self.enter()?;
        let stream = match priority {
            super::StreamPriority::Normal => self.driver.stream_create(),
            super::StreamPriority::High => self.driver.stream_create_with_priority(i32::MIN),
        };
        Ok(QueueId(stream?.as_raw().expose_provenance()))
    }

    unsafe fn destroy_queue(&self, queue: QueueId) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is live, and the caller is done with it.
        unsafe { self.driver.stream_destroy(stream(queue)) }
    }

    unsafe fn enqueue(&self, queue: QueueId, op: &Op<'_>) -> Result<()> {
        // SAFETY: the stream is live, and the caller vouches for the op.
        if unsafe { self.launch_directly(queue, op) } {
            return Ok(());
        }
        let _current = self.enter()?;
        let between = self.contexts_crossed_by(op)?;
        let mut sink = StreamSink { driver: self.driver, stream: stream(queue), between };
        // SAFETY: the stream is live, the context is current, and the caller vouches for the op.
        unsafe { self.lower(op, &mut sink) }
    }

    unsafe fn synchronize_queue(&self, queue: QueueId) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is live.
        unsafe { self.driver.stream_synchronize(stream(queue)) }
    }

    unsafe fn copy_blocking(&self, queue: QueueId, copy: &BlockingCopy) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_with_few_calls(queue, copy) }
    }

    unsafe fn is_captured(&self, queue: QueueId) -> Result<bool> {
        let _current = self.make_current()?;
        // SAFETY: the stream is live.
        Ok(unsafe { self.driver.capture_status(stream(queue)) }? != CaptureStatus::None)
    }

    unsafe fn record(&self, queue: QueueId, waiting: Waiting) -> Result<EventId> {
        let _current = self.make_current()?;
        // SAFETY: the stream is live.
        unsafe { self.events.record(stream(queue), waiting) }
    }

    unsafe fn destroy_event(&self, id: EventId, waiting: Waiting) -> Result<()> {
        if self.events.keep(id, waiting) {
            return Ok(());
        }
        let _current = self.enter()?;
        // SAFETY: the event is live, and the caller is done with it.
        unsafe { self.driver.event_destroy(event(id)) }
    }

    unsafe fn wait_for_event(&self, queue: QueueId, id: EventId) -> Result<()> {
        let _current = self.make_current()?;
        // SAFETY: both handles are live.
        unsafe { self.driver.stream_wait_event(stream(queue), event(id)) }
    }

    unsafe fn is_complete(&self, id: EventId) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: the event is live.
        unsafe { self.driver.event_is_done(event(id)) }
    }

    unsafe fn synchronize_event(&self, id: EventId) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the event is live.
        unsafe { self.driver.event_synchronize(event(id)) }
    }

    unsafe fn time_between(&self, start: EventId, end: EventId) -> Result<std::time::Duration> {
        let _current = self.enter()?;
        // SAFETY: both events are live.
        let milliseconds = unsafe { self.driver.event_elapsed_ms(event(start), event(end)) }?;
        Ok(std::time::Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3)
            .unwrap_or_default())
    }

    fn load_module(&self, code: Code<'_>) -> Result<ModuleId> {
        let _current = self.enter()?;
        self.load(code)
    }

    unsafe fn unload_module(&self, module: ModuleId) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the module is live, and the caller is done with it.
        unsafe { self.unload(module) }
    }

    unsafe fn function(&self, module: ModuleId, name: &str) -> Result<Function> {
        let _current = self.enter()?;
        // SAFETY: the module is live.
        unsafe { self.find(module, name) }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let _relaxed = Relaxed::new(self.driver);
        if let Ok(_current) = self.make_current() {
            self.events.clear();
            // Nothing has waited for work on another library's memory, on its stream.
            if self.built_ins.any_loaded() && self.wait_for_card().is_ok() {
                // SAFETY: the context is current, no kernel is queued, and no graph is left.
                unsafe { self.built_ins.unload() };
            }
        }
        // SAFETY: this is the reference that `open` took. Other libraries hold their own.
        let _ = unsafe { self.driver.primary_context_release(self.device) };
    }
}
