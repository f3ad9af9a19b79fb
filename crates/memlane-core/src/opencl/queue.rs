//! In-order command queues. The commands on memory and kernels stand beside those types.

use std::ptr;

use memlane_sys::opencl as sys;

use super::call::number;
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

    /// Like [`Self::create`], but each command's event notes [when it ended](Event::end_time).
    ///
    /// # Safety
    /// The context is live.
    pub unsafe fn create_profiling(context: Context, device: Device) -> Result<Self> {
        let properties = sys::CL_QUEUE_PROFILING_ENABLE.into();
        // SAFETY: the caller's promise.
        unsafe { create!(clCreateCommandQueue(context.as_raw(), device.as_raw(), properties)) }
            .map(Self)
    }

    /// Whether the queue was made in `context`, for `device`.
    ///
    /// # Safety
    /// The queue is live.
    #[doc(alias = "clGetCommandQueueInfo")]
    pub unsafe fn belongs_to(self, context: Context, device: Device) -> Result<bool> {
        // SAFETY: the caller's promise.
        let ask = |name| unsafe { number::<usize>(query!(clGetCommandQueueInfo(self.0, name))) };
        Ok(ask(sys::CL_QUEUE_CONTEXT)? == context.as_raw().addr()
            && ask(sys::CL_QUEUE_DEVICE)? == device.as_raw().addr())
    }

    /// Whether the queue runs its commands in order, as one from elsewhere may not.
    ///
    /// # Safety
    /// The queue is live.
    pub unsafe fn is_in_order(self) -> Result<bool> {
        // SAFETY: the caller's promise.
        let properties: u64 =
            unsafe { number(query!(clGetCommandQueueInfo(self.0, sys::CL_QUEUE_PROPERTIES))) }?;
        Ok(properties & u64::from(sys::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0)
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
