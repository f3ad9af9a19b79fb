//! The driver's context behind ours.

use std::ffi::c_void;

use memlane_core::Result;

use super::invalid;
use crate::backend::{self, BackendKind};
use crate::context::Context;

/// The driver's [handle](super) of the context, valid for as long as `ctx` lives.
///
/// On CUDA it is the card's primary context. On OpenCL, make queues and buffers in it to use them
/// together with memlane's.
#[doc(alias = "CUcontext", alias = "cl_context")]
pub fn raw_context(ctx: &Context) -> *mut c_void {
    ctx.shared().gate.backend().foreign().raw_context()
}

/// Adds to the statistics a transfer between host and device that `memlane-cudarc` left to the driver.
#[doc(hidden)]
pub fn count_transfer(ctx: &Context, is_upload: bool, bytes: usize) {
    ctx.shared().count_moved(is_upload, !is_upload, bytes);
}

/// Gets staging ready to move `bytes`, while `memlane-candle` allocates the first targets on another thread.
#[doc(hidden)]
pub fn warm_up_staging(ctx: &Context, bytes: usize) {
    ctx.stream().warm_up_staging(bytes);
}

/// Opens `device`, a `cl_device_id`, inside an OpenCL context that another library made, so that
/// its queues and buffers can be borrowed. It takes a reference of its own to the context.
///
/// CUDA needs no such call: every library shares the card's primary context.
///
/// # Errors
/// `NoDevice` if no platform lists the device, as for a sub-device. The driver's error if the
/// context is not on the device.
///
/// # Safety
/// `context` is null or a live `cl_context`.
pub unsafe fn borrow_opencl_context(context: *mut c_void, device: *mut c_void) -> Result<Context> {
    if context.is_null() {
        return Err(invalid("the OpenCL context is null"));
    }
    // SAFETY: the caller's promise.
    let (index, backend) = unsafe { backend::open_in_cl_context(context, device) }?;
    Context::on_backend(&BackendKind::OpenCl.devices()?[index], backend)
}
