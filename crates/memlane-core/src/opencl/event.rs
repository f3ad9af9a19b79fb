//! Events. A command that ended in a fault is an error from each way of asking.

use memlane_sys::opencl as sys;

use super::call::number;
use super::status::failure;
use crate::Result;

handle!(
    /// The progress of one command.
    Event(sys::cl_event),
    clReleaseEvent
);

impl Event {
    /// Takes one more reference.
    ///
    /// # Safety
    /// The event is live.
    #[doc(alias = "clRetainEvent")]
    pub unsafe fn retain(self) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { call!(clRetainEvent(self.0)) }.map(|()| self)
    }

    /// Whether the command has finished. Only [`wait`](Self::wait) makes its writes visible.
    ///
    /// # Safety
    /// The event is live.
    #[doc(alias = "clGetEventInfo")]
    pub unsafe fn is_complete(self) -> Result<bool> {
        // SAFETY: the caller's promise.
        match unsafe {
            number::<i32>(query!(clGetEventInfo(self.0, sys::CL_EVENT_COMMAND_EXECUTION_STATUS)))
        }? {
            fault @ ..0 => Err(failure("clGetEventInfo", fault)),
            status => Ok(status == sys::CL_COMPLETE as i32),
        }
    }

    /// When a finished command of a [profiling queue](super::Queue::create_profiling) ended, in
    /// nanoseconds of the device's clock.
    ///
    /// # Safety
    /// The event is live.
    #[doc(alias = "clGetEventProfilingInfo")]
    pub unsafe fn end_time(self) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { number(query!(clGetEventProfilingInfo(self.0, sys::CL_PROFILING_COMMAND_END))) }
    }

    /// Blocks until the command has finished.
    ///
    /// # Safety
    /// The event is live.
    #[doc(alias = "clWaitForEvents")]
    pub unsafe fn wait(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(clWaitForEvents(1, &self.0)) }
    }
}
