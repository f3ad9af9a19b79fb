//! Streams and memory that other libraries made.

use std::ffi::c_void;
use std::fmt::Display;

use memlane_core::driver::{Driver, Stream};
use memlane_core::{Error, ErrorKind, MemoryType, Result};
use memlane_sys::driver::{self as sys, CUresult};
use once_cell::race::OnceBox;

use super::{Cuda, stream};
use crate::backend::ext::{Foreign, QueueScope, check_alignment};
use crate::backend::{Place, QueueId};
use crate::{os, sync};

impl Foreign for Cuda {
    fn raw_context(&self) -> *mut c_void {
        self.context.as_raw().cast()
    }

    unsafe fn check_queue(&self, queue: QueueId, device: &dyn Display) -> Result<QueueScope> {
        match stream(queue) {
            Stream::NULL | Stream::LEGACY => Ok(QueueScope::Process),
            Stream::PER_THREAD => Ok(QueueScope::Thread),
            stream => {
                let _current = self.enter()?;
                // SAFETY: the stream is live.
                if unsafe { self.driver.stream_context(stream) }? == self.context {
                    return Ok(QueueScope::Process);
                }
                let message = format!("the stream is not in {device}'s primary context");
                Err(Error::new(ErrorKind::InvalidArgument, message))
            }
        }
    }

    unsafe fn check_memory(
        &self,
        handle: *mut c_void,
        _bytes: usize,
        align: usize,
        device: &dyn Display,
    ) -> Result<()> {
        check_alignment(handle, align)?;
        let _current = self.enter()?;
        let found = self.driver.pointer_attributes(handle.addr() as u64)?;
        let message = match (found.memory_type, found.device) {
            (MemoryType::Device, Some(card))
                if !found.managed && card as usize != self.capabilities.index =>
            {
                format!("{handle:p} is memory of cuda:{card}, not of {device}")
            }
            (MemoryType::Device, _) => return Ok(()),
            (other, _) => format!("{handle:p} is {other:?} memory, not memory of {device}"),
        };
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    fn pinned_block_at(&self, host: usize, bytes: usize) -> Result<Option<Place>> {
        let _current = self.enter()?;
        for address in [host, host + bytes - 1] {
            if self.driver.pointer_attributes(address as u64)?.memory_type != MemoryType::PageLocked
            {
                return Ok(None);
            }
        }
        self.pinned_block(std::ptr::with_exposed_provenance_mut(host)).map(Some)
    }

    fn call_out(&self, code: &mut dyn FnMut()) -> Result<()> {
        let _current = self.make_current()?;
        code();
        Ok(())
    }

    fn synchronize_thread_queues(&self) -> Result<()> {
        self.wait_for_card()
    }
}

/// The kind of memory at `address`, if anyone has started the driver. This never starts it.
pub(crate) fn memory_type_at(address: usize) -> Option<MemoryType> {
    // It takes no lock: with no driver every call searches, and a fork would find the lock held.
    static RUNNING: OnceBox<Driver> = OnceBox::new();
    let driver = RUNNING.get_or_try_init(|| running().map(Box::new).ok_or(())).ok()?;
    Some(driver.pointer_attributes(address as u64).ok()?.memory_type)
}

fn running() -> Option<Driver> {
    if !sync::without_forks(|| os::is_library_loaded("libcuda.so")) {
        return None;
    }
    let table = sys::Driver::load().ok()?;
    let mut context = std::ptr::null_mut();
    // SAFETY: the pointer is to a local. Before `cuInit` the call fails, and starts nothing.
    let status = unsafe { table.cuCtxGetCurrent(&raw mut context) }.ok()?;
    (status == CUresult::CUDA_SUCCESS).then(|| Driver::from_table(table).ok())?
}
