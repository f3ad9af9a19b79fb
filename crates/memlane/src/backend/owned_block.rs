//! A block that is in no pool, and goes straight back to the driver when it is dropped.

use std::sync::Arc;

use super::ext::{IpcKey, ipc};
use super::{Backend, Call, Gate, Place};

/// Something that is only kept alive.
pub(crate) type Owner = Box<dyn Send + Sync>;

/// The call that made a block, which decides the call that ends it.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Allocated,
    Registered,
    /// With its key if this process created it, and none if it was opened.
    Shared(Option<IpcKey>),
}

pub(crate) struct OwnedBlock {
    gate: Arc<Gate>,
    pub(crate) place: Place,
    bytes: usize,
    origin: Origin,
    /// The host memory that the block uses, if any. It is dropped after the block has ended.
    storage: Option<Owner>,
}

impl OwnedBlock {
    /// # Safety
    /// The gate's backend made the block, of this size and in this way, and nothing else ends it.
    /// The result is dropped only once all work on the block has finished.
    pub(crate) unsafe fn new(
        gate: &Arc<Gate>,
        place: Place,
        bytes: usize,
        origin: Origin,
        storage: Option<Owner>,
    ) -> Self {
        Self { gate: Arc::clone(gate), place, bytes, origin, storage }
    }
}

impl Drop for OwnedBlock {
    fn drop(&mut self) {
        // SAFETY: the promise of whoever made this value.
        let end = |backend: &dyn Backend| unsafe {
            match self.origin {
                Origin::Allocated => backend.free(self.place, self.bytes),
                Origin::Registered => backend.unregister(self.place),
                Origin::Shared(created) => {
                    ipc(backend)?.close_shared(self.place, self.bytes, created)
                }
            }
        };
        if self.gate.call(Call::Release, end).is_err() {
            // The driver may still use the storage, so it must never be used for something else.
            std::mem::forget(self.storage.take());
        }
    }
}
