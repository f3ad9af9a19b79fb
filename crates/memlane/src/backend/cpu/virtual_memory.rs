//! Virtual memory on the CPU: the system's reserved pages, in the granule that cards have.

use std::io;

use memlane_core::{Error, ErrorKind, Result};

use super::{Cpu, block};
use crate::backend::ext::VirtualMemory;
use crate::backend::{Place, Space};
use crate::os::{HUGE_PAGE, virtual_memory};

fn refused(what: &str, bytes: usize) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        let message = format!("the system refused to {what} {bytes} bytes: {cause}");
        Error::new(ErrorKind::OutOfMemory, message)
    }
}

impl VirtualMemory for Cpu {
    fn granule(&self) -> Result<usize> {
        Ok(HUGE_PAGE)
    }

    fn reserve(&self, bytes: usize) -> Result<Place> {
        let address = virtual_memory::reserve(bytes).map_err(refused("reserve", bytes))?;
        Ok(block(Space::Device, address))
    }

    unsafe fn unreserve(&self, block: Place, bytes: usize) -> Result<()> {
        // SAFETY: `reserve` made this block with this size, and it ends once.
        unsafe { virtual_memory::release(block.address(), bytes) };
        Ok(())
    }

    unsafe fn map(&self, start: Place, pages: &[usize]) -> Result<()> {
        let bytes = pages.iter().sum();
        // SAFETY: the range is whole pages of a reservation.
        unsafe { virtual_memory::commit(start.address(), bytes) }.map_err(refused("map", bytes))
    }

    unsafe fn unmap(&self, start: Place, bytes: usize) -> Result<()> {
        // SAFETY: the range is whole pages of a reservation, and nothing uses them.
        unsafe { virtual_memory::decommit(start.address(), bytes) }.map_err(refused("unmap", bytes))
    }
}
