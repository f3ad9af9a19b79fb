//! CUDA's inter-process handles. One opens a whole allocation, whichever address it was made from.

use memlane_core::driver::{DevicePtr, IpcHandle};
use memlane_core::{Error, ErrorKind, Result};

use super::{Cuda, block};
use crate::backend::ext::{Ipc, IpcKey};
use crate::backend::{Place, Space};

impl Ipc for Cuda {
    /// The driver packs smaller allocations together, and a handle would open them all.
    fn granularity(&self) -> usize {
        2 << 20
    }

    fn create_shared(&self, bytes: usize) -> Result<(Place, IpcKey)> {
        let _current = self.enter()?;
        let address = self.driver.alloc(bytes)?;
        // SAFETY: the allocation is new, and nobody else knows of it.
        let handle = unsafe {
            self.driver.ipc_export(address).inspect_err(|_| drop(self.driver.free(address)))
        }?;
        Ok((block(Space::Device, address, 0), IpcKey::Cuda(handle.0)))
    }

    unsafe fn open_shared(&self, key: &IpcKey, bytes: usize) -> Result<Place> {
        let IpcKey::Cuda(handle) = *key else { unreachable!("the key is of another backend") };
        let open = || {
            let _current = self.enter()?;
            // SAFETY: the handle's allocation outlives the mapping, which is new and unused.
            unsafe {
                let address = self.driver.ipc_open(&IpcHandle(handle))?;
                self.check_holds(address, bytes)
                    .inspect_err(|_| drop(self.driver.ipc_close(address)))?;
                Ok(block(Space::Device, address, 0))
            }
        };
        open().map_err(|error: Error| error.context("opening another process's shared buffer"))
    }

    unsafe fn close_shared(
        &self,
        block: Place,
        _bytes: usize,
        created: Option<IpcKey>,
    ) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: one of the two calls above made the block, and all work on it has finished.
        unsafe {
            match created {
                Some(_) => self.driver.free(block.handle as DevicePtr),
                None => self.driver.ipc_close(block.handle as DevicePtr),
            }
        }
    }
}

impl Cuda {
    /// The size in a handle's bytes comes from another process, so the driver is asked too.
    fn check_holds(&self, address: DevicePtr, bytes: usize) -> Result<()> {
        let (start, size) = self.driver.address_range(address)?;
        match size - (address - start) as usize {
            held if held < bytes => {
                Err(Error::new(ErrorKind::InvalidData, format!("it has {held} bytes, not {bytes}")))
            }
            _ => Ok(()),
        }
    }
}
