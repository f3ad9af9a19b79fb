//! The OpenCL backend. It needs only OpenCL 1.2.
//!
//! A driver may hold a command back until its queue is flushed, so every method that queues
//! commands flushes once, after the last of them. A memory object is only ever used by one queue at
//! a time, or only read: the layers above order it as a whole.

mod blocks;
mod commands;

mod discovery;
mod events;
mod fill;
mod foreign;
mod image;
mod launch;
mod mem_flags;
mod module;
mod params;
mod session;

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use memlane_core::opencl::Queue;
use memlane_core::{ContextFlags, Result};

use super::{
    ArrayLayout, Backend, Capabilities, Code, EventId, Function, ModuleId, Op, Place, QueueId,
    Space, StreamPriority, Waiting,
};
use blocks::buffer;
use commands::Commands;
pub(crate) use discovery::{devices, left_out};
use events::{Pause, event};
pub(crate) use foreign::open_in;
use session::Session;

/// Opens one of the [`devices`].
pub(crate) fn open(index: usize, flags: Option<ContextFlags>) -> Result<Box<dyn Backend>> {
    open_session(Session::on(discovery::device(index)?)?, flags)
}

fn open_session(session: Arc<Session>, flags: Option<ContextFlags>) -> Result<Box<dyn Backend>> {
    let device = session.device;
    let flags = flags.unwrap_or_default() | ContextFlags::MAP_HOST;
    Ok(Box::new(OpenCl {
        capabilities: discovery::survey(device, session.context)?,
        pauses: Pause::choose(flags, discovery::spins_while_waiting(device)?),
        session,
        flags,
    }))
}

/// A device, and a share in its context.
struct OpenCl {
    session: Arc<Session>,
    capabilities: Capabilities,
    flags: ContextFlags,
    /// By [`Waiting`].
    pauses: [Pause; 2],
}

#[inline]
fn queue(id: QueueId) -> Queue {
    Queue::from_raw(ptr::with_exposed_provenance_mut(id.0))
}

impl Backend for OpenCl {
    fn capabilities(&self) -> Capabilities {
        self.capabilities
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

    fn buffer_flags(&self) -> Option<&dyn super::BufferFlags> {
        Some(self)
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Place> {
        match space {
            Space::Device => self.session.allocate_device(bytes),
            Space::Pinned => self.session.allocate_pinned(bytes),
            Space::Managed => Err(super::unsupported(self.capabilities.kind, "managed blocks")),
            Space::Array => unreachable!("an array needs a layout"),
        }
    }

    fn create_array(&self, layout: ArrayLayout) -> Result<Place> {
        self.session.make_image(layout)
    }

    unsafe fn free(&self, block: Place, _bytes: usize) -> Result<()> {
        // SAFETY: `allocate` made the block in this space, and all work on it has finished.
        unsafe {
            match block.space {
                Space::Pinned => self.session.free_pinned(block),
                Space::Array => image::free(block),
                Space::Device | Space::Managed => buffer(block).release(),
            }
        }
    }

    /// OpenCL has no call that pins a range, and its copies take any host address.
    unsafe fn register(&self, host: usize, _bytes: usize) -> Result<Place> {
        Ok(Place { space: Space::Pinned, handle: host, host, offset: 0 })
    }

    unsafe fn unregister(&self, _block: Place) -> Result<()> {
        Ok(())
    }

    fn create_queue(&self, _priority: StreamPriority) -> Result<QueueId> {
        // SAFETY: the session holds the context.
        let queue = unsafe { Queue::create(self.session.context, self.session.device) }?;
        Ok(QueueId(queue.as_raw().expose_provenance()))
    }

    unsafe fn destroy_queue(&self, id: QueueId) -> Result<()> {
        // SAFETY: the queue is live, and the caller is done with it.
        unsafe { queue(id).release() }
    }

    unsafe fn enqueue(&self, id: QueueId, op: &Op<'_>) -> Result<()> {
        // SAFETY: the queue is live, and the caller vouches for the op.
        unsafe {
            let commands = Commands(queue(id));
            let queued = commands.lower(op).and(commands.publish(op));
            // Also after a failure, since part of the op may be queued.
            queued.and(queue(id).flush())
        }
    }

    unsafe fn synchronize_queue(&self, id: QueueId) -> Result<()> {
        // SAFETY: the queue is live.
        unsafe { self.pauses[Waiting::Scheduled as usize].finish(queue(id)) }
    }

    unsafe fn record(&self, id: QueueId, waiting: Waiting) -> Result<EventId> {
        // SAFETY: the queue is live.
        unsafe {
            match waiting {
                Waiting::Timed => events::record_timed(&self.session, queue(id)),
                _ => events::record(queue(id), waiting),
            }
        }
    }

    unsafe fn destroy_event(&self, id: EventId, _waiting: Waiting) -> Result<()> {
        // SAFETY: the event is live, and the caller is done with it.
        unsafe { event(id).release() }
    }

    unsafe fn wait_for_event(&self, id: QueueId, other: EventId) -> Result<()> {
        // SAFETY: both handles are live. Whatever needs the barrier is queued, and flushed, later.
        unsafe { queue(id).wait_for(event(other))?.release() }
    }

    unsafe fn is_complete(&self, id: EventId) -> Result<bool> {
        // SAFETY: the event is live.
        unsafe { events::poll(event(id)) }
    }

    unsafe fn synchronize_event(&self, id: EventId) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.pauses[events::waiting(id) as usize].wait(event(id)) }
    }

    unsafe fn time_between(&self, start: EventId, end: EventId) -> Result<Duration> {
        // SAFETY: both events are live.
        let (start, end) = unsafe { (event(start).end_time()?, event(end).end_time()?) };
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }

    fn load_module(&self, code: Code<'_>) -> Result<ModuleId> {
        module::load(&self.session, code)
    }

    unsafe fn unload_module(&self, id: ModuleId) -> Result<()> {
        // SAFETY: the module is live, and the caller is done with it.
        unsafe { module::unload(id) }
    }

    unsafe fn function(&self, id: ModuleId, name: &str) -> Result<Function> {
        // SAFETY: the module is live.
        unsafe { module::find(id, name) }
    }
}
