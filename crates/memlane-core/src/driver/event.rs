//! Events. Recording one again overwrites it, and one that was never recorded counts as done.

use std::ptr;

use memlane_sys::driver::CUevent_flags;

use super::{Driver, Event, Stream};
use crate::Result;

bitflags::bitflags! {
    /// Options for [`Driver::event_create`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct EventFlags: u32 {
        /// A thread that waits for it sleeps.
        const BLOCKING_SYNC = CUevent_flags::CU_EVENT_BLOCKING_SYNC.0;
        /// It takes no timestamp, which makes it cheaper.
        const DISABLE_TIMING = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
    }
}

impl Driver {
    /// Creates an event.
    #[doc(alias = "cuEventCreate")]
    pub fn event_create(self, flags: EventFlags) -> Result<Event> {
        let mut event = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuEventCreate(&mut event, flags.bits())) }?;
        Ok(Event(event))
    }

    /// Destroys an event without waiting. Streams that wait for it still do.
    ///
    /// # Safety
    /// The caller owns the live event, and does not use it again.
    #[doc(alias = "cuEventDestroy")]
    pub unsafe fn event_destroy(self, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuEventDestroy_v2(event.0)) }
    }

    /// Makes the event stand for all the work now in the stream.
    ///
    /// # Safety
    /// Both are live.
    #[inline]
    #[doc(alias = "cuEventRecord")]
    pub unsafe fn event_record(self, event: Event, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuEventRecord(event.0, stream.0)) }
    }

    /// Whether the event's work is done.
    ///
    /// # Safety
    /// The event is live.
    #[inline]
    #[doc(alias = "cuEventQuery")]
    pub unsafe fn event_is_done(self, event: Event) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.check_ready("cuEventQuery", unsafe { self.table.cuEventQuery(event.0) })
    }

    /// Waits for the event's work.
    ///
    /// # Safety
    /// The event is live.
    #[inline]
    #[doc(alias = "cuEventSynchronize")]
    pub unsafe fn event_synchronize(self, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuEventSynchronize(event.0)) }
    }

    /// The milliseconds between two finished events that take timestamps.
    ///
    /// # Safety
    /// Both are live.
    #[doc(alias = "cuEventElapsedTime")]
    pub unsafe fn event_elapsed_ms(self, start: Event, end: Event) -> Result<f32> {
        let mut milliseconds = 0.0;
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuEventElapsedTime(&mut milliseconds, start.0, end.0)) }?;
        Ok(milliseconds)
    }
}
