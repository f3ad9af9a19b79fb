//! The backend that needs no driver. Its queues are threads, so a program that is wrongly ordered
//! goes wrong here as it would on a card.

mod codec;
mod foreign;
mod graph;
mod ipc;
mod queue;
#[cfg(feature = "unstable-testing")]
mod scheduling;
mod task;
mod tile;
mod virtual_memory;

use std::sync::Arc;
use std::time::Duration;

use memlane_core::{ContextFlags, Error, ErrorKind, Result};

use super::{
    ArrayLayout, Backend, BackendKind, Capabilities, Code, DeviceInfo, EventId, Function, ModuleId,
    Op, Place, QueueId, Space, StreamPriority, Waiting, unsupported,
};
use crate::os::{self, Pages};
use queue::{CpuQueue, Machine, Point};
use task::Task;

pub(crate) fn device() -> DeviceInfo {
    DeviceInfo {
        backend: BackendKind::Cpu,
        index: 0,
        name: "built-in CPU backend".to_owned(),
        total_memory: os::total_memory(),
        is_gpu: false,
    }
}

pub(crate) fn open(flags: Option<ContextFlags>) -> Box<dyn Backend> {
    Box::new(Cpu {
        flags: flags.unwrap_or_default() | ContextFlags::MAP_HOST,
        machine: Arc::default(),
    })
}

struct Cpu {
    flags: ContextFlags,
    machine: Arc<Machine>,
}

/// # Safety
/// `id` came from [`Cpu::create_queue`], and lives for `'a`.
unsafe fn queue<'a>(id: QueueId) -> &'a Arc<CpuQueue> {
    // SAFETY: the handle is a leaked box of this type.
    unsafe { &*std::ptr::with_exposed_provenance(id.0) }
}

/// # Safety
/// `id` came from [`Cpu::record`], and lives for `'a`.
unsafe fn point<'a>(id: EventId) -> &'a Point {
    // SAFETY: the handle is a leaked box of this type.
    unsafe { &*std::ptr::with_exposed_provenance(id.0) }
}

fn leak<T>(value: T) -> usize {
    Box::into_raw(Box::new(value)).expose_provenance()
}

/// # Safety
/// `handle` came from `leak::<T>`, and is not used again.
unsafe fn reclaim<T>(handle: usize) -> Box<T> {
    // SAFETY: the caller's promise.
    unsafe { Box::from_raw(std::ptr::with_exposed_provenance_mut(handle)) }
}

fn block(space: Space, address: usize) -> Place {
    Place {
        space,
        handle: address,
        host: if matches!(space, Space::Device | Space::Array) { 0 } else { address },
        offset: 0,
    }
}

fn no_device_code() -> Error {
    unsupported(BackendKind::Cpu, "device code; use `Kernel::from_fn`")
}

impl Backend for Cpu {
    fn capabilities(&self) -> Capabilities {
        let total_memory = os::total_memory();
        Capabilities {
            kind: BackendKind::Cpu,
            index: 0,
            domain: Capabilities::CPU_DOMAIN,
            pointers: true,
            device_memory_on_host: true,
            disjoint_writes: true,
            queued_host_ops: true,
            copy_tables: true,
            packs: true,
            reads_registered_early: false,
            blocking_copies: false,
            lazy_queues: false,
            bounded_queues: false,
            fails_alone: true,
            allocates_zeros: true,
            frees_wait: false,
            host_kernels: true,
            concurrent_managed: true,
            pins_by_registering: true,
            argument_alignment: 1,
            total_memory,
            max_block: total_memory,
            max_pinned_block: usize::MAX,
            numa_node: None,
        }
    }

    fn flags(&self) -> Result<ContextFlags> {
        Ok(self.flags)
    }

    fn free_memory(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    fn foreign(&self) -> &dyn super::Foreign {
        self
    }

    fn ipc(&self) -> Option<&dyn super::Ipc> {
        Some(self)
    }

    #[cfg(feature = "unstable-testing")]
    fn scheduling(&self) -> Option<&dyn super::ext::Scheduling> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn super::VirtualMemory> {
        Some(self)
    }

    fn graphs(&self) -> Option<&dyn super::Graphs> {
        Some(self)
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Place> {
        match Pages::new(bytes) {
            Ok(pages) => Ok(block(space, pages.into_raw())),
            Err(cause) => Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("the system refused {bytes} bytes: {cause}"),
            )),
        }
    }

    /// The elements lie in order, so ops need not tell an array from any other block.
    fn create_array(&self, layout: ArrayLayout) -> Result<Place> {
        self.allocate(Space::Array, layout.spans()[2])
    }

    unsafe fn free(&self, block: Place, bytes: usize) -> Result<()> {
        // SAFETY: `allocate` made this block with this size, and it is freed once.
        drop(unsafe { Pages::from_raw(block.handle, bytes) });
        Ok(())
    }

    unsafe fn register(&self, host: usize, _bytes: usize) -> Result<Place> {
        Ok(block(Space::Pinned, host))
    }

    unsafe fn unregister(&self, _block: Place) -> Result<()> {
        Ok(())
    }

    fn create_queue(&self, _priority: StreamPriority) -> Result<QueueId> {
        Ok(QueueId(leak(CpuQueue::start(&self.machine)?)))
    }

    unsafe fn destroy_queue(&self, id: QueueId) -> Result<()> {
        // SAFETY: `create_queue` leaked this, and the caller is done with it.
        unsafe { reclaim::<Arc<CpuQueue>>(id.0) }.close();
        Ok(())
    }

    unsafe fn enqueue(&self, id: QueueId, op: &Op<'_>) -> Result<()> {
        // SAFETY: the queue is alive, and the caller vouches for the op's memory until it has run.
        unsafe { queue(id).push(Task::new(op)) }
    }

    unsafe fn synchronize_queue(&self, id: QueueId) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { queue(id) }.end().synchronize()
    }

    unsafe fn record(&self, id: QueueId, waiting: Waiting) -> Result<EventId> {
        // SAFETY: the queue is alive.
        let queue = unsafe { queue(id) };
        Ok(EventId(leak(if waiting == Waiting::Timed { queue.timed_end()? } else { queue.end() })))
    }

    unsafe fn destroy_event(&self, event: EventId, _waiting: Waiting) -> Result<()> {
        // SAFETY: `record` leaked this, and the caller is done with it.
        drop(unsafe { reclaim::<Point>(event.0) });
        Ok(())
    }

    unsafe fn wait_for_event(&self, id: QueueId, event: EventId) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { queue(id).push(Task::wait_for(point(event).clone())) }
    }

    unsafe fn wait_for_end(&self, id: QueueId, event: EventId) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { queue(id).push(Task::wait_for_end(point(event).clone())) }
    }

    unsafe fn is_complete(&self, event: EventId) -> Result<bool> {
        // SAFETY: the event is alive.
        unsafe { point(event) }.is_passed()
    }

    unsafe fn synchronize_event(&self, event: EventId) -> Result<()> {
        // SAFETY: the event is alive.
        unsafe { point(event) }.synchronize()
    }

    unsafe fn time_between(&self, start: EventId, end: EventId) -> Result<Duration> {
        // SAFETY: both events are alive.
        let [start, end] = [start, end].map(|event| unsafe { point(event) }.time());
        Ok(end.zip(start).map(|(end, start)| end.duration_since(start)).unwrap_or_default())
    }

    fn load_module(&self, _code: Code<'_>) -> Result<ModuleId> {
        Err(no_device_code())
    }

    unsafe fn unload_module(&self, _module: ModuleId) -> Result<()> {
        Err(no_device_code())
    }

    unsafe fn function(&self, _module: ModuleId, _name: &str) -> Result<Function> {
        Err(no_device_code())
    }
}
