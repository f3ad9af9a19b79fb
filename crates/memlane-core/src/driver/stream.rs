//! Streams, and capturing them into graphs.

use std::ptr;

use memlane_sys::driver::{CUstream_flags, CUstreamCaptureMode, CUstreamCaptureStatus};

use super::{Context, Driver, Event, Graph, Stream};
use crate::Result;

/// Whether a stream's work is being recorded instead of run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CaptureStatus {
    /// Work runs.
    None,
    /// Work is recorded.
    Active,
    /// A forbidden call broke the capture, which has yet to be ended.
    Invalidated,
}

/// Whose calls, such as allocations, break a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CaptureMode {
    /// Any thread's.
    Global = 0,
    /// The capturing thread's.
    ThreadLocal = 1,
    /// Only those that conflict with it outright.
    Relaxed = 2,
}

impl Driver {
    /// Creates a stream that does not wait for the null stream.
    #[doc(alias = "cuStreamCreate")]
    pub fn stream_create(self) -> Result<Stream> {
        let mut stream = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe {
            call!(self, cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING.0))
        }?;
        Ok(Stream(stream))
    }

    /// Like [`Self::stream_create`]. A lower `priority` goes first, 0 is the default, and the driver
    /// clamps it to the device's range.
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn stream_create_with_priority(self, priority: i32) -> Result<Stream> {
        let (mut stream, flags) = (ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING.0);
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuStreamCreateWithPriority(&mut stream, flags, priority)) }?;
        Ok(Stream(stream))
    }

    /// Destroys a stream without waiting. Its work still runs.
    ///
    /// # Safety
    /// The caller owns the live stream, and does not use it again.
    #[doc(alias = "cuStreamDestroy")]
    pub unsafe fn stream_destroy(self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuStreamDestroy_v2(stream.0)) }
    }

    /// Waits for the stream's work.
    ///
    /// # Safety
    /// The stream is live.
    #[inline]
    #[doc(alias = "cuStreamSynchronize")]
    pub unsafe fn stream_synchronize(self, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuStreamSynchronize(stream.0)) }
    }

    /// Whether all of the stream's work is done.
    ///
    /// # Safety
    /// The stream is live.
    #[inline]
    #[doc(alias = "cuStreamQuery")]
    pub unsafe fn stream_is_done(self, stream: Stream) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.check_ready("cuStreamQuery", unsafe { self.table.cuStreamQuery(stream.0) })
    }

    /// Makes the stream's later work wait for the event, as it is recorded now.
    ///
    /// # Safety
    /// Both are live.
    #[inline]
    #[doc(alias = "cuStreamWaitEvent")]
    pub unsafe fn stream_wait_event(self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuStreamWaitEvent(stream.0, event.0, 0)) }
    }

    /// The context that the stream belongs to. For a default stream it is the current one.
    ///
    /// # Safety
    /// The stream is live.
    #[doc(alias = "cuStreamGetCtx")]
    pub unsafe fn stream_context(self, stream: Stream) -> Result<Context> {
        let mut context = ptr::null_mut();
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuStreamGetCtx(stream.0, &mut context)) }?;
        Ok(Context(context))
    }

    /// A number that no other stream of this process ever has, as a handle may.
    ///
    /// # Safety
    /// The stream is live.
    #[doc(alias = "cuStreamGetId")]
    pub unsafe fn stream_id(self, stream: Stream) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuStreamGetId(stream.0, &mut id)) }?;
        Ok(id)
    }

    /// Whether the stream is being captured.
    ///
    /// # Safety
    /// The stream is live.
    #[inline]
    #[doc(alias = "cuStreamIsCapturing")]
    pub unsafe fn capture_status(self, stream: Stream) -> Result<CaptureStatus> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuStreamIsCapturing(stream.0, &mut status)) }?;
        Ok(match status {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => CaptureStatus::None,
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE => CaptureStatus::Active,
            _ => CaptureStatus::Invalidated,
        })
    }

    /// Starts recording the stream's work. The null stream cannot be captured.
    ///
    /// # Safety
    /// The stream is live, and nobody counts on work that is enqueued meanwhile to run.
    #[doc(alias = "cuStreamBeginCapture")]
    pub unsafe fn begin_capture(self, stream: Stream, mode: CaptureMode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuStreamBeginCapture_v2(stream.0, CUstreamCaptureMode(mode as u32))) }
    }

    /// Stops recording, and returns what was recorded.
    ///
    /// # Safety
    /// The stream is live.
    #[doc(alias = "cuStreamEndCapture")]
    pub unsafe fn end_capture(self, stream: Stream) -> Result<Graph> {
        let mut graph = ptr::null_mut();
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuStreamEndCapture(stream.0, &mut graph)) }?;
        Ok(Graph(graph))
    }

    /// Sets how this thread's calls treat captures in progress, and returns the mode it had.
    #[inline]
    #[doc(alias = "cuThreadExchangeStreamCaptureMode")]
    pub fn exchange_capture_mode(self, mode: CaptureMode) -> Result<CaptureMode> {
        let mut mode = CUstreamCaptureMode(mode as u32);
        // SAFETY: the pointer is valid for one read and one write.
        unsafe { call!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(match mode {
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL => CaptureMode::ThreadLocal,
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED => CaptureMode::Relaxed,
            _ => CaptureMode::Global,
        })
    }
}
