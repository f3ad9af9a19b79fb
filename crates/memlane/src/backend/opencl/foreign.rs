//! Contexts, queues and buffers that other libraries made. Only objects of one context work together.

use std::ffi::c_void;
use std::fmt::Display;

use memlane_core::opencl::{Buffer, Context};
use memlane_core::{Error, ErrorKind, Result};

use super::{OpenCl, Session, discovery, open_session, queue};
use crate::backend::ext::{Foreign, QueueScope, check_not_null};
use crate::backend::{Backend, QueueId};

/// Opens `device` in someone else's context, and returns its index among the devices.
///
/// # Safety
/// `context` is a live `cl_context`.
pub(crate) unsafe fn open_in(
    context: *mut c_void,
    device: *mut c_void,
) -> Result<(usize, Box<dyn Backend>)> {
    for index in 0..discovery::devices()?.len() {
        let known = discovery::device(index)?;
        if known.as_raw().addr() == device.addr() {
            let context = Context::from_raw(context.cast());
            // SAFETY: the caller's promise, and the session gets a reference of its own.
            let session =
                unsafe { context.retain().and_then(|()| Session::owning(context, known)) }?;
            return Ok((index, open_session(session, None)?));
        }
    }
    Err(Error::new(ErrorKind::NoDevice, format!("{device:p} is none of the OpenCL devices")))
}

fn refuse<T>(problem: impl Into<String>) -> Result<T> {
    Err(Error::new(ErrorKind::InvalidArgument, problem))
}

impl Foreign for OpenCl {
    fn raw_context(&self) -> *mut c_void {
        self.session.context.as_raw().cast()
    }

    unsafe fn check_queue(&self, id: QueueId, device: &dyn Display) -> Result<QueueScope> {
        check_not_null(id, device)?;
        // SAFETY: the caller's promise.
        unsafe {
            if !queue(id).belongs_to(self.session.context, self.session.device)? {
                return refuse(
                    "the queue is of another OpenCL context or device; see `borrow_opencl_context`",
                );
            }
            if !queue(id).is_in_order()? {
                return refuse("the queue runs its commands out of order");
            }
        }
        Ok(QueueScope::Process)
    }

    /// A buffer is aligned for any type.
    unsafe fn check_memory(
        &self,
        handle: *mut c_void,
        bytes: usize,
        _align: usize,
        _device: &dyn Display,
    ) -> Result<()> {
        let buffer = Buffer::from_raw(handle.cast());
        // SAFETY: the caller's promise.
        let (ours, size) = unsafe { (buffer.belongs_to(self.session.context)?, buffer.size()?) };
        if !ours {
            return refuse("the buffer is of another OpenCL context; see `borrow_opencl_context`");
        }
        if size < bytes {
            return refuse(format!("the buffer has {size} bytes, but {bytes} were asked for"));
        }
        Ok(())
    }
}
