//! Working beside another library's stream capture.
//!
//! While any thread captures a stream in global mode, which is PyTorch's default, the driver refuses
//! most calls that do more than queue work, on *every* thread, and the refusal breaks the capture
//! too. It fears that the caller meant the call to be part of the graph. None of ours is, and a
//! thread says so by going into relaxed mode.
//!
//! So every method holds a [`Relaxed`], nearly always from [`Cuda::enter`], until it returns. Only what
//! a launch needs goes without, since a capture never bars that. The one call that no mode allows,
//! `cuCtxSynchronize`, has a substitute here.

use std::marker::PhantomData;

use memlane_core::Result;
use memlane_core::driver::{CaptureMode, CurrentContext, Driver};

use super::Cuda;

/// Keeps this thread in relaxed mode, and puts its own mode back when dropped.
pub(super) struct Relaxed {
    driver: Driver,
    before: Option<CaptureMode>,
    on_this_thread: PhantomData<*const ()>,
}

impl Relaxed {
    /// It cannot fail, since a wait must be tried whatever happens: its caller may free memory next.
    #[inline]
    pub(super) fn new(driver: Driver) -> Self {
        let before = driver.exchange_capture_mode(CaptureMode::Relaxed).ok();
        Self { driver, before, on_this_thread: PhantomData }
    }
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        if let Some(mode) = self.before {
            // A failure means that the driver is shutting down.
            let _ = self.driver.exchange_capture_mode(mode);
        }
    }
}

impl Cuda {
    /// Readies the thread for any driver call. Keep the guard in a local, so that it ends with the call.
    #[inline]
    pub(super) fn enter(&self) -> Result<(CurrentContext, Relaxed)> {
        Ok((self.make_current()?, Relaxed::new(self.driver)))
    }

    /// Like [`Self::enter`], but leaves the capture mode alone. That is enough to launch, to record
    /// an event or have a stream wait for one, and it is right for running the caller's code.
    #[inline]
    pub(super) fn make_current(&self) -> Result<CurrentContext> {
        // SAFETY: `self` holds the context, and locals drop in the reverse order of their making.
        unsafe { self.driver.enter(self.context) }
    }

    /// Waits for the work on every stream of the card, whoever made it.
    ///
    /// `cuCtxSynchronize` counts a captured stream among those, and breaks its capture. `cuMemFree`
    /// waits for all the others, so this frees a byte.
    pub(super) fn wait_for_card(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the allocation is new, and nobody else knows of it.
        let freed = self.driver.alloc(1).and_then(|byte| unsafe { self.driver.free(byte) });
        // A card with no room for it must still be waited for.
        freed.or_else(|_| self.driver.context_synchronize())
    }
}
