//! Other devices' memory. A kernel that touches memory to which its device has no path ends the
//! context, so no kernel is ever given such an address.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use memlane_core::driver::{Context, Device, DevicePtr, Driver};
use memlane_core::{ErrorKind, MemoryType, Result};

use super::Cuda;
use crate::backend::{BackendKind, Place, Space, unsupported};

/// The devices that were connected, and turned out to have no direct path from this one.
pub(super) struct Peers {
    driver: Driver,
    /// By ordinal.
    distant: Box<[AtomicBool]>,
    any_distant: AtomicBool,
}

impl Peers {
    pub(super) fn new(driver: Driver) -> Result<Self> {
        Ok(Self {
            driver,
            distant: (0..driver.device_count()?).map(|_| AtomicBool::new(false)).collect(),
            any_distant: AtomicBool::new(false),
        })
    }

    #[inline]
    pub(super) fn has_distant(&self) -> bool {
        self.any_distant.load(Acquire)
    }

    /// The ordinal of the distant device that holds `address`, if one does.
    #[cold]
    pub(super) fn distant_owner(&self, address: DevicePtr) -> Option<u32> {
        let attributes = self.driver.pointer_attributes(address).ok()?;
        let owner = attributes.device?;
        let is_local = attributes.memory_type == MemoryType::Device && !attributes.managed;
        (is_local && self.distant.get(owner as usize)?.load(Acquire)).then_some(owner)
    }

    /// The address to give a kernel for `place`.
    #[inline]
    pub(super) fn kernel_address(&self, place: Place) -> Result<DevicePtr> {
        let address = place.address() as DevicePtr;
        if self.has_distant()
            && place.space == Space::Device
            && let Some(owner) = self.distant_owner(address)
        {
            let feature = format!(
                "kernels on the memory of cuda:{owner}, to which this device has no direct path"
            );
            return Err(unsupported(BackendKind::Cuda, &feature));
        }
        Ok(address)
    }

    fn mark_distant(&self, device: Device) {
        self.distant[device.as_raw() as usize].store(true, Release);
        self.any_distant.store(true, Release);
    }
}

impl Cuda {
    /// `context` is the primary context of the card `ordinal`, and is live.
    pub(super) fn connect_to(&self, ordinal: usize, context: Context) -> Result<()> {
        let peer = self.driver.device(ordinal as u32)?;
        if peer == self.device {
            return Ok(());
        }
        if self.driver.can_access_peer(self.device, peer)? {
            let _current = self.enter()?;
            // SAFETY: the peer holds its context.
            match unsafe { self.driver.enable_peer_access(context) } {
                // The hardware allows only so many peers, and copies work without.
                Err(error) if error.kind() != ErrorKind::DeviceLost => {}
                outcome => return outcome,
            }
        }
        self.peers.mark_distant(peer);
        Ok(())
    }
}
