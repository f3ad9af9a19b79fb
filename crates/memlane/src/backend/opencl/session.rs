//! A device's one OpenCL context. Every memlane context on the device shares it, and so can use the
//! others' buffers and events. The last one to go releases it.

use std::sync::{Arc, Weak};

use memlane_core::opencl::{Context, Device, Event, Queue};
use memlane_core::{Error, ErrorKind, Result};
use memlane_sys::opencl::{
    CL_MAP_FAILURE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES,
};

use crate::sync::Mutex;

pub(super) struct Session {
    pub(super) device: Device,
    pub(super) context: Context,
    /// For allocating and freeing, which must not wait behind a stream's work. Chores take turns.
    chores: Mutex<Queue>,
}

impl Session {
    pub(super) fn on(device: Device) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<(Device, Weak<Session>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        let known = open.iter().find(|(other, _)| *other == device);
        if let Some(session) = known.and_then(|(_, session)| session.upgrade()) {
            return Ok(session);
        }
        // SAFETY: the context is new, and nobody else knows of it.
        let session = unsafe { Self::owning(Context::create(device)?, device) }?;
        open.retain(|(other, _)| *other != device);
        open.push((device, Arc::downgrade(&session)));
        Ok(session)
    }

    /// # Safety
    /// The caller gives up a reference to `context`, even if this fails.
    pub(super) unsafe fn owning(context: Context, device: Device) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise.
        let chores =
            unsafe { Queue::create(context, device).inspect_err(|_| drop(context.release())) }?;
        Ok(Arc::new(Self { device, context, chores: Mutex::new(chores) }))
    }

    /// Runs one command apart from every stream, and waits for it. Chores make a lazy driver
    /// allocate, so a lack of resources is `OutOfMemory` whichever call reports it.
    ///
    /// # Safety
    /// `command` returns an event that it owns.
    pub(super) unsafe fn run_chore(
        &self,
        command: impl FnOnce(Queue) -> Result<Event>,
    ) -> Result<()> {
        let chores = self.chores.lock();
        let event = command(*chores).map_err(as_lack_of_memory)?;
        // SAFETY: the queue is live, and the event is ours until it is released.
        unsafe {
            let outcome = chores.flush().and(event.wait());
            // A wait only says that the command failed; its status says why.
            let outcome = outcome.map_err(|error| match event.is_complete() {
                Err(cause) if is_lack_of_memory(&cause) => as_lack_of_memory(cause),
                _ => as_lack_of_memory(error),
            });
            outcome.and(event.release())
        }
    }
}

fn is_lack_of_memory(error: &Error) -> bool {
    let codes = [
        CL_MEM_OBJECT_ALLOCATION_FAILURE,
        CL_OUT_OF_HOST_MEMORY,
        CL_OUT_OF_RESOURCES,
        CL_MAP_FAILURE,
    ];
    error.code().is_some_and(|code| codes.contains(&code))
}

fn as_lack_of_memory(error: Error) -> Error {
    if error.kind() == ErrorKind::OutOfMemory || !is_lack_of_memory(&error) {
        return error;
    }
    Error::new(ErrorKind::OutOfMemory, error.to_string())
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: these are the references that `on` took. A failure leaks one.
        let _ = unsafe { self.chores.get_mut().release().and(self.context.release()) };
    }
}
