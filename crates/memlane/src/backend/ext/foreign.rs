//! Contexts, queues and memory that other libraries made, or are given.

use std::ffi::c_void;
use std::fmt::Display;

use memlane_core::{Error, ErrorKind, Result};

use crate::backend::{Place, QueueId};

/// Which queue a handle names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueScope {
    /// The same one on every thread.
    Process,
    /// A different one on each thread, as CUDA's per-thread stream does.
    Thread,
}

/// Every backend has this one. `device` is the name by which errors call the backend's device.
pub(crate) trait Foreign {
    /// The driver's handle of the context, or null if there is no driver.
    fn raw_context(&self) -> *mut c_void;
    /// Fails unless the queue, which is live, runs in order on this device.
    unsafe fn check_queue(&self, queue: QueueId, device: &dyn Display) -> Result<QueueScope>;
    /// Fails if the driver can tell that `handle`, which is live and not null, is not `bytes` of this
    /// device's memory at a multiple of `align`.
    unsafe fn check_memory(
        &self,
        handle: *mut c_void,
        bytes: usize,
        align: usize,
        device: &dyn Display,
    ) -> Result<()>;
    /// The block that these host bytes are, at least one, if someone has pinned them for this device.
    fn pinned_block_at(&self, _host: usize, _bytes: usize) -> Result<Option<Place>> {
        Ok(None)
    }
    /// Calls another library's code with the thread set up to use this device.
    fn call_out(&self, code: &mut dyn FnMut()) -> Result<()> {
        code();
        Ok(())
    }
    /// Waits for what any thread has put on its own queue of [`QueueScope::Thread`].
    fn synchronize_thread_queues(&self) -> Result<()> {
        Ok(())
    }
}

/// For backends on which null names no queue.
pub(in crate::backend) fn check_not_null(queue: QueueId, device: &dyn Display) -> Result<()> {
    if queue.0 == 0 {
        return Err(Error::new(ErrorKind::InvalidArgument, format!("{device} has no null stream")));
    }
    Ok(())
}

/// For backends on which a memory handle is an address.
pub(crate) fn check_alignment(handle: *mut c_void, align: usize) -> Result<()> {
    if !handle.addr().is_multiple_of(align) {
        let message = format!("{handle:p} is not aligned to the elements' {align} bytes");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    Ok(())
}
