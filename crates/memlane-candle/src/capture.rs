//! Working beside a graph capture.
//!
//! While any thread captures in global mode, the driver refuses every other thread's allocations,
//! frees and waits, and ends that capture with an error. A thread in relaxed mode is exempt. memlane
//! relaxes the thread for its own driver calls, but ours go through candle and cudarc, which do not.
//! So each public call, and each drop that frees device memory, holds a [`Relaxed`].

use std::marker::PhantomData;

#[cfg(feature = "cuda")]
use candle_core::cuda::cudarc::driver::{CudaContext, sys};
use candle_core::{Device, Result};

/// Keeps this thread in relaxed mode, and puts its own mode back when dropped.
#[must_use]
pub(crate) struct Relaxed {
    #[cfg(feature = "cuda")]
    before: Option<sys::CUstreamCaptureMode>,
    on_this_thread: PhantomData<*const ()>,
}

impl Relaxed {
    /// It does nothing unless one of `devices` is a card.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(crate) fn for_any<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Self {
        #[cfg(feature = "cuda")]
        if let Some(Device::Cuda(card)) = devices.into_iter().find(|device| device.is_cuda()) {
            return Self::in_context(card.cuda_stream().context());
        }
        Self {
            #[cfg(feature = "cuda")]
            before: None,
            on_this_thread: PhantomData,
        }
    }

    /// The same for a call that works on the streams of `devices`, so fails if one is being captured.
    pub(crate) fn unless_captured<'a>(
        devices: impl IntoIterator<Item = &'a Device> + Clone,
    ) -> Result<Self> {
        devices.clone().into_iter().try_for_each(check_not_captured)?;
        Ok(Self::for_any(devices))
    }

    /// It also makes `context` current: cudarc frees in the thread's current context, and the
    /// per-thread stream is another in each. A failure is left for cudarc's next call to report.
    #[cfg(feature = "cuda")]
    pub(crate) fn in_context(context: &CudaContext) -> Self {
        context.record_err(context.bind_to_thread());
        let before = exchange(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        Self { before, on_this_thread: PhantomData }
    }
}

#[cfg(feature = "cuda")]
impl Drop for Relaxed {
    fn drop(&mut self) {
        self.before.and_then(exchange);
    }
}

/// Fails if candle's stream is being captured, where a copy, an allocation or a free would enter the graph.
#[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
pub(crate) fn check_not_captured(device: &Device) -> Result<()> {
    #[cfg(feature = "cuda")]
    if let Device::Cuda(card) = device {
        use candle_core::cuda::WrapErr;
        let stream = card.cuda_stream();
        stream.context().bind_to_thread().w()?;
        if stream.capture_status().w()? != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
        {
            candle_core::bail!(
                "the stream is being captured, and memlane's transfers cannot be replayed"
            );
        }
    }
    Ok(())
}

/// Sets this thread's mode, and returns the one that it had.
#[cfg(feature = "cuda")]
fn exchange(mut mode: sys::CUstreamCaptureMode) -> Option<sys::CUstreamCaptureMode> {
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuThreadExchangeStreamCaptureMode(&raw mut mode) }.result().ok().map(|()| mode)
}
