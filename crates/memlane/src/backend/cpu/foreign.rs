//! Other code's memory is any host memory here, and its queues are memlane's own.

use std::ffi::c_void;
use std::fmt::Display;

use memlane_core::Result;

use super::Cpu;
use crate::backend::QueueId;
use crate::backend::ext::{Foreign, QueueScope, check_alignment, check_not_null};

impl Foreign for Cpu {
    fn raw_context(&self) -> *mut c_void {
        std::ptr::null_mut()
    }

    unsafe fn check_queue(&self, queue: QueueId, device: &dyn Display) -> Result<QueueScope> {
        check_not_null(queue, device).map(|()| QueueScope::Process)
    }

    unsafe fn check_memory(
        &self,
        handle: *mut c_void,
        _bytes: usize,
        align: usize,
        _device: &dyn Display,
    ) -> Result<()> {
        check_alignment(handle, align)
    }
}
