//! The primary context, which every CUDA library in the process shares, and the thread's current one.

use std::marker::PhantomData;
use std::ptr;

use memlane_sys::driver::CUresult;

use super::{Context, Device, Driver};
use crate::{ContextFlags, Result};

/// Keeps a context current on this thread, and restores the previous one when dropped.
#[derive(Debug)]
#[must_use = "the context stops being current when this is dropped"]
pub struct CurrentContext {
    /// `None` if the context was current already.
    pushed: Option<Driver>,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for CurrentContext {
    #[inline]
    fn drop(&mut self) {
        if let Some(driver) = self.pushed {
            // A failure means that the driver is shutting down, and leaves nothing to restore.
            // SAFETY: this undoes the push that `enter` made on this thread.
            let _ = unsafe { driver.table.cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }
}

impl Driver {
    /// Takes a reference to the card's primary context, creating it if need be.
    #[doc(alias = "cuDevicePrimaryCtxRetain")]
    pub fn primary_context_retain(self, device: Device) -> Result<Context> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuDevicePrimaryCtxRetain(&mut context, device.0)) }?;
        Ok(Context(context))
    }

    /// Gives back one reference. The last one destroys everything in the context.
    ///
    /// # Safety
    /// The caller holds a reference, and relies on it no longer.
    #[doc(alias = "cuDevicePrimaryCtxRelease")]
    pub unsafe fn primary_context_release(self, device: Device) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuDevicePrimaryCtxRelease_v2(device.0)) }
    }

    /// Sets the primary context's flags, for every library in the process.
    #[doc(alias = "cuDevicePrimaryCtxSetFlags")]
    pub fn primary_context_set_flags(self, device: Device, flags: ContextFlags) -> Result<()> {
        flags.validate()?;
        // The driver always maps host memory, and refuses to be asked for it.
        let bits = (flags - ContextFlags::MAP_HOST).bits();
        // SAFETY: the call takes no pointer.
        unsafe { call!(self, cuDevicePrimaryCtxSetFlags_v2(device.0, bits)) }
    }

    /// The primary context's flags, which always include [`ContextFlags::MAP_HOST`].
    #[doc(alias = "cuDevicePrimaryCtxGetState")]
    pub fn primary_context_flags(self, device: Device) -> Result<ContextFlags> {
        let (mut bits, mut active) = (0, 0);
        // SAFETY: both pointers are valid for one write.
        unsafe { call!(self, cuDevicePrimaryCtxGetState(device.0, &mut bits, &mut active)) }?;
        Ok(ContextFlags::from_bits_truncate(bits) | ContextFlags::MAP_HOST)
    }

    /// The thread's current context, if it has one.
    #[inline]
    #[doc(alias = "cuCtxGetCurrent")]
    pub fn current_context(self) -> Result<Option<Context>> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuCtxGetCurrent(&mut context)) }?;
        Ok((!context.is_null()).then_some(Context(context)))
    }

    /// Replaces the thread's current context. `None` pops it.
    ///
    /// # Safety
    /// The context is live for as long as it is current.
    #[inline]
    #[doc(alias = "cuCtxSetCurrent")]
    pub unsafe fn set_current_context(self, context: Option<Context>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuCtxSetCurrent(context.map_or(ptr::null_mut(), Context::as_raw))) }
    }

    /// Makes `context` current until the guard drops. If it is so already, this costs one query.
    ///
    /// # Safety
    /// The context outlives the guard, and guards drop in the reverse order of their making.
    #[inline]
    #[doc(alias("cuCtxPushCurrent", "cuCtxPopCurrent"))]
    pub unsafe fn enter(self, context: Context) -> Result<CurrentContext> {
        let push = self.current_context()? != Some(context);
        if push {
            // SAFETY: the caller's promise.
            unsafe { call!(self, cuCtxPushCurrent_v2(context.0)) }?;
        }
        Ok(CurrentContext { pushed: push.then_some(self), on_this_thread: PhantomData })
    }

    /// The card of the current context.
    #[doc(alias = "cuCtxGetDevice")]
    pub fn current_device(self) -> Result<Device> {
        let mut device = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cuCtxGetDevice(&mut device)) }?;
        Ok(Device(device))
    }

    /// Waits for all work in the current context, other libraries' included.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn context_synchronize(self) -> Result<()> {
        // SAFETY: the call takes no argument.
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    /// Lets the current context reach `peer`'s memory. It is no error if it already can.
    ///
    /// # Safety
    /// `peer` is live.
    #[doc(alias = "cuCtxEnablePeerAccess")]
    pub unsafe fn enable_peer_access(self, peer: Context) -> Result<()> {
        // SAFETY: the caller's promise.
        match unsafe { self.table.cuCtxEnablePeerAccess(peer.0, 0) } {
            Ok(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Ok(()),
            outcome => self.check("cuCtxEnablePeerAccess", outcome),
        }
    }
}
