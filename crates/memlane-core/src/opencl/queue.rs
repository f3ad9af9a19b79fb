//! In-order command queues. The commands on memory and kernels stand beside those types.

use std::ptr;

use memlane_sys::opencl as sys;

use super::{Context, Device, Event};
use crate::Result;

handle!(
    /// A command queue. A command may not start until the queue is [flushed](Self::flush).
    Queue(sys::cl_command_queue),
    clReleaseCommandQueue
);

impl Queue {
    /// Makes a queue that runs its commands in order.
    ///
    /// # Safety
    /// The context is live.
    #[doc(alias = "clCreateCommandQueue")]
    pub unsafe fn create(context: Context, device: Device) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { create!(clCreateCommandQueue(context.as_raw(), device.as_raw(), 0)) }.map(Self)
    }

    /// Sends the queued commands to the device. Do so before another queue waits for one of them.
    ///
    /// # Safety
    /// The queue is live.
    #[doc(alias = "clFlush")]
    pub unsafe fn flush(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(clFlush(self.0)) }
    }

    /// Blocks until every queued command has finished.
    ///
    /// # Safety
    /// The queue is live.
    #[doc(alias = "clFinish")]
    pub unsafe fn finish(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(clFinish(self.0)) }
    }

    /// Queues a command that does nothing, and so completes with the commands before it.
    ///
    /// # Safety
    /// The queue is live.
    #[doc(alias = "clEnqueueMarkerWithWaitList")]
    pub unsafe fn marker(self) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe { enqueue!(clEnqueueMarkerWithWaitList(self.0)) }
    }

    /// Holds later commands back until `event`, of the same context, completes.
    ///
    /// # Safety
    /// Both handles are live.
    #[doc(alias = "clEnqueueBarrierWithWaitList")]
    pub unsafe fn wait_for(self, event: Event) -> Result<Event> {
        let mut barrier = ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe { call!(clEnqueueBarrierWithWaitList(self.0, 1, &event.as_raw(), &mut barrier)) }?;
        Ok(Event::from_raw(barrier))
    }
}
