//! A point in a stream that the host, or another stream, can wait for.

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memlane_core::Result;

use crate::backend::{Fence, Waiting};
use crate::order::Stamp;
use crate::stream::Stream;

/// How long a wait asks before it sleeps. Being woken takes about as long.
const WATCH: Duration = Duration::from_micros(50);

/// A point in a stream, which completes with all the work before it.
///
/// Memory needs no events to stay in order. They are for learning when work is done.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let mut buffer = DeviceBuffer::<f32>::zeros(&ctx, 1000);
/// ctx.stream().fill(&mut buffer, 1.5)?;
/// let filled = ctx.stream().record()?;
/// filled.synchronize()?;
/// assert!(filled.is_complete()?);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "cudaEvent_t", alias = "CUevent", alias = "cl_event")]
pub struct Event {
    fence: Arc<Fence>,
    /// Taken before the fence was recorded.
    stamp: Stamp,
}

impl Event {
    /// Whether the work before the event has finished. This never waits.
    ///
    /// # Errors
    /// `DeviceLost` if work in the context failed fatally.
    #[doc(alias = "cudaEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        let passed = self.fence.is_passed()?;
        if passed {
            self.stamp.confirm();
        }
        Ok(passed)
    }

    /// Blocks until the work before the event has finished.
    ///
    /// # Errors
    /// `DeviceLost` if work in the context failed fatally.
    #[doc(alias = "cudaEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < WATCH {
            if self.is_complete()? {
                return Ok(());
            }
        }
        self.fence.synchronize()?;
        self.stamp.confirm();
        self.stamp.timeline.queue.driver.check()
    }
}

impl Stream {
    /// Marks the point after all the work that is on the stream now.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaEventRecord")]
    pub fn record(&self) -> Result<Event> {
        self.shared().driver.check()?;
        let timeline = self.timeline();
        let stamp = timeline.now();
        Ok(Event { fence: Arc::new(timeline.queue.record(Waiting::Asleep)?), stamp })
    }

    /// Holds the stream's later work back until `event` completes. That blocks the caller only if
    /// the two are on devices that cannot wait for each other, such as CUDA and OpenCL.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaStreamWaitEvent")]
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.shared().driver.check()?;
        event.stamp.timeline.queue.driver.check()?;
        self.timeline().queue.wait_for(&event.fence)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}
