//! A point in a stream that the host, or another stream, can wait for.

#![forbid(unsafe_code)]

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use memlane_core::Result;

use crate::backend::Waiting;
use crate::context::Stream;
use crate::order::{Signal, Stamp};
use crate::sync::{Backoff, WakerKey};

/// How long a wait polls before it sleeps. Being woken takes about as long.
const SPIN_TIMEOUT: Duration = Duration::from_micros(50);

/// A point in a stream, which completes with all the work before it.
///
/// Memory needs no events to stay in order. They are for learning when work is done, by
/// blocking or by [awaiting](EventFuture) one.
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
    signal: Arc<Signal>,
    /// Taken before the fence was recorded.
    stamp: Stamp,
}

// No user code runs while the state behind an event is half changed.
impl UnwindSafe for Event {}
impl RefUnwindSafe for Event {}

impl Event {
    /// Whether the work before the event has finished. This never waits.
    ///
    /// # Errors
    /// `DeviceLost` if work in the context failed fatally.
    #[doc(alias = "cudaEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        let passed = self.signal.fence.is_passed()?;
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
        let mut polled = Ok(false);
        Backoff::spin(SPIN_TIMEOUT, || {
            polled = self.is_complete();
            !matches!(polled, Ok(false))
        });
        if polled? {
            return Ok(());
        }
        self.signal.fence.synchronize()?;
        self.stamp.confirm();
        self.stamp.timeline.queue.gate.check()
    }

    /// The time from the completion of `earlier` to that of this event, by the device's clock. It
    /// waits for both, and is zero if this one came first. They may be of different streams.
    ///
    /// ```
    /// use memlane::prelude::*;
    ///
    /// let ctx = Context::new()?;
    /// let mut buffer = DeviceBuffer::<f32>::zeros(&ctx, 1 << 20);
    /// let start = ctx.stream().record_timed()?;
    /// ctx.stream().fill(&mut buffer, 1.5)?;
    /// let end = ctx.stream().record_timed()?;
    /// println!("the fill took {:?}", end.duration_since(&start)?);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` unless both came from [`Stream::record_timed`], on one device.
    /// `DeviceLost` if work in the context failed fatally.
    #[doc(alias = "cudaEventElapsedTime", alias = "elapsed_time")]
    pub fn duration_since(&self, earlier: &Self) -> Result<Duration> {
        let duration = self.signal.fence.duration_since(&earlier.signal.fence)?;
        self.stamp.confirm();
        earlier.stamp.confirm();
        Ok(duration)
    }
}

impl Stream {
    /// Marks the point after all the work that is on the stream now.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaEventRecord")]
    pub fn record(&self) -> Result<Event> {
        self.record_as(Waiting::Asleep)
    }

    /// Like [`Self::record`], but the event also notes when it completes, which costs more. See
    /// [`Event::duration_since`].
    ///
    /// # Errors
    /// Whatever the driver reports.
    pub fn record_timed(&self) -> Result<Event> {
        self.record_as(Waiting::Timed)
    }

    fn record_as(&self, waiting: Waiting) -> Result<Event> {
        self.shared().gate.check()?;
        let timeline = self.timeline();
        timeline.queue.check_not_captured()?;
        timeline.wait_for_room()?;
        let queue = timeline.open()?;
        timeline.count_event();
        let stamp = timeline.now();
        Ok(Event { signal: timeline.waiter.record(&queue, waiting)?, stamp })
    }

    /// Holds the stream's later work back until `event` completes. That blocks the caller only if
    /// the two are on devices that cannot wait for each other, such as CUDA and OpenCL.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaStreamWaitEvent")]
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.shared().gate.check()?;
        event.stamp.timeline.queue.gate.check()?;
        let timeline = self.timeline();
        timeline.wait_for_room()?;
        let queue = timeline.open()?;
        queue.wait_for(&event.signal.fence).map(|()| timeline.count_event())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}

/// What awaiting an [`Event`] or a `&Event` polls. It works on any executor.
///
/// A thread of the event's stream sleeps until the event completes, and then wakes the task. The
/// result is that of [`Event::synchronize`], or `Io` if that thread cannot start.
///
/// ```
/// use memlane::prelude::*;
///
/// async fn clear(stream: &Stream, memory: &mut PageLockedMemory<u8>) -> memlane::Result<()> {
///     stream.fill(memory, 0)?;
///     stream.record()?.await
/// }
///
/// let ctx = Context::new()?;
/// let mut memory = PageLockedMemory::from_slice(&ctx, &[1, 2, 3])?;
/// pollster::block_on(clear(ctx.stream(), &mut memory))?;
/// assert_eq!(memory[..], [0, 0, 0]); // has nothing left to wait for
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing waits for the event unless this is awaited"]
pub struct EventFuture {
    event: Event,
    key: Option<WakerKey>,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture { event: self, key: None }
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.clone().into_future()
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        let Self { event, key } = self.get_mut();
        // This also fails in a forked child, before any lock is taken.
        if event.is_complete()? {
            return Poll::Ready(Ok(()));
        }
        let waited = event.stamp.timeline.waiter.watch(&event.signal, key, cx.waker());
        waited.map_ok(|()| event.stamp.confirm())
    }
}

impl Drop for EventFuture {
    fn drop(&mut self) {
        if !self.event.stamp.timeline.queue.gate.is_forked() {
            self.event.signal.outcome.remove_waker(&mut self.key);
        }
    }
}
