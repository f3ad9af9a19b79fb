//! CUDA's virtual memory. A mapping alone keeps its memory, so no handle to that is kept.

use memlane_core::driver::{DeviceAttribute, DevicePtr};
use memlane_core::{ErrorKind, Result};

use super::{Cuda, block};
use crate::backend::ext::VirtualMemory;
use crate::backend::{BackendKind, Place, Space, unsupported};

impl VirtualMemory for Cuda {
    fn granule(&self) -> Result<usize> {
        const SUPPORTED: DeviceAttribute =
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        if self.driver.device_attribute(self.device, SUPPORTED)? == 0 {
            let feature = "growable buffers on a card without virtual memory management";
            return Err(unsupported(BackendKind::Cuda, feature));
        }
        let _current = self.enter()?;
        self.driver.virtual_granularity(self.device)
    }

    fn reserve(&self, bytes: usize) -> Result<Place> {
        let _current = self.enter()?;
        Ok(block(Space::Device, self.driver.address_reserve(bytes)?, 0))
    }

    unsafe fn unreserve(&self, block: Place, bytes: usize) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: `reserve` made the block with this size, and nothing is mapped in it.
        unsafe { self.driver.address_free(block.address() as DevicePtr, bytes) }
    }

    unsafe fn map(&self, start: Place, pages: &[usize]) -> Result<()> {
        let _current = self.enter()?;
        let (driver, address, mut bytes) = (self.driver, start.address() as DevicePtr, 0);
        let sharing = driver.physical_sharing(self.device)?;
        let mapped = pages.iter().try_for_each(|&page| {
            let memory = match driver.physical_create_shared(self.device, page, sharing) {
                // Some systems report a kind of sharing, and then do not permit it.
                Err(error)
                    if !matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost) =>
                {
                    driver.physical_create(self.device, page)
                }
                created => created,
            }?;
            // SAFETY: the range is reserved and unmapped, and the handle is ours.
            unsafe {
                let mapped = driver.map(address + bytes as DevicePtr, page, memory);
                bytes += if mapped.is_ok() { page } else { 0 };
                mapped.and(driver.physical_release(memory))
            }
        });
        // SAFETY: the first `bytes` are whole mappings of ours, which no work uses yet.
        unsafe {
            let opened = mapped.and_then(|()| self.open_up(address, bytes));
            if opened.is_err() && bytes > 0 {
                let _ = driver.unmap(address, bytes);
            }
            opened
        }
    }

    unsafe fn unmap(&self, start: Place, bytes: usize) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: these are whole mappings, and all work on them has finished.
        unsafe { self.driver.unmap(start.address() as DevicePtr, bytes) }
    }
}

impl Cuda {
    /// Lets this card, and each card with a direct path to it, use a mapping. Turning peer access on
    /// does not cover mappings, and a peer's copy kernel would fault on one that is closed to it.
    ///
    /// # Safety
    /// The caller owns the mapping.
    unsafe fn open_up(&self, address: DevicePtr, bytes: usize) -> Result<()> {
        let driver = self.driver;
        // SAFETY: the caller's promise.
        let allow = |device| unsafe { driver.allow_access(address, bytes, device) };
        allow(self.device)?;
        for ordinal in 0..driver.device_count()? {
            let peer = driver.device(ordinal)?;
            if peer != self.device
                && driver.can_access_peer(peer, self.device)?
                && let Err(error) = allow(peer)
            {
                if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceLost) {
                    return Err(error);
                }
                // The hardware allows only so many peers.
                super::peers::note_closed_mapping();
            }
        }
        Ok(())
    }
}
