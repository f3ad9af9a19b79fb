//! What the driver knows of memory that other libraries made.

use memlane_core::MemoryType;
use memlane_core::driver::Driver;
use memlane_sys::driver::{self as sys, CUresult};
use once_cell::race::OnceBox;

use crate::os;

/// The kind of memory at `address`, if anyone has started the driver. This never starts it.
pub(crate) fn memory_type_at(address: usize) -> Option<MemoryType> {
    // It takes no lock: with no driver every call searches, and a fork would find the lock held.
    static RUNNING: OnceBox<Driver> = OnceBox::new();
    let driver = RUNNING.get_or_try_init(|| running().map(Box::new).ok_or(())).ok()?;
    Some(driver.pointer_attributes(address as u64).ok()?.memory_type)
}

fn running() -> Option<Driver> {
    if !os::is_library_loaded("libcuda.so") {
        return None;
    }
    let table = sys::Driver::load().ok()?;
    let mut context = std::ptr::null_mut();
    // SAFETY: the pointer is to a local. Before `cuInit` the call fails, and starts nothing.
    let status = unsafe { table.cuCtxGetCurrent(&raw mut context) }.ok()?;
    (status == CUresult::CUDA_SUCCESS).then(|| Driver::from_table(table).ok())?
}
