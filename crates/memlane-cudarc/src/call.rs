//! What every call does first: it readies the thread, and checks the stream and the slices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus};
use cudarc::driver::{CudaSlice, CudaStream, DeviceRepr, DeviceSlice, result};
use memlane::{Error, ErrorKind, Result};

use crate::error::from_cudarc;

/// A call in progress on a stream that is not being captured.
///
/// While another thread captures in global mode, the driver refuses this thread's allocations and
/// waits, and ends that capture with an error. A thread in relaxed mode is exempt, so this holds it
/// in that mode.
pub(crate) struct Call<'a> {
    pub(crate) stream: &'a Arc<CudaStream>,
    earlier_mode: CUstreamCaptureMode,
}

impl<'a> Call<'a> {
    pub(crate) fn begin(stream: &'a Arc<CudaStream>) -> Result<Self> {
        stream.context().bind_to_thread().map_err(from_cudarc)?;
        // Asked before cudarc allocates, waits or records, each of which would enter the graph.
        // SAFETY: the stream is live.
        let status = unsafe { result::stream::is_capturing(stream.cu_stream()) };
        if status.map_err(from_cudarc)? != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            let message = "the stream is being captured, and a staged transfer cannot be replayed";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&raw mut mode) }
            .result()
            .map_err(from_cudarc)?;
        Ok(Self { stream, earlier_mode: mode })
    }

    /// Fails unless the stream can work on `slice`.
    pub(crate) fn check_context<T>(&self, slice: &impl DeviceSlice<T>) -> Result<()> {
        let (own, home) = (self.stream.context(), slice.stream().context());
        if own.cu_ctx() == home.cu_ctx() {
            return Ok(());
        }
        let message = format!(
            "the slice, on cuda:{}, and the stream, on cuda:{}, are in different contexts",
            home.ordinal(),
            own.ordinal(),
        );
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    /// cudarc reports a failure to wait for a slice's events, or to record them, only here.
    pub(crate) fn check_events(&self) -> Result<()> {
        self.stream.context().check_err().map_err(from_cudarc)
    }

    /// Whether the stream still has unfinished work after `grace`.
    pub(crate) fn stays_busy(&self, grace: Duration) -> bool {
        let start = Instant::now();
        // SAFETY: the stream is live.
        while unsafe { sys::cuStreamQuery(self.stream.cu_stream()) }
            == CUresult::CUDA_ERROR_NOT_READY
        {
            if start.elapsed() >= grace {
                return true;
            }
        }
        false
    }

    /// # Safety
    /// No element is read before it is written.
    pub(crate) unsafe fn allocate<T: DeviceRepr>(&self, len: usize) -> Result<CudaSlice<T>> {
        // SAFETY: the caller's promise.
        unsafe { self.stream.alloc(len) }.map_err(from_cudarc)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a field. The call has already worked on this thread.
        let _ = unsafe { sys::cuThreadExchangeStreamCaptureMode(&raw mut self.earlier_mode) };
    }
}
