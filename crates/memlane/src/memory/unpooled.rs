//! Blocks that come straight from the driver. They count in the device pool's figures and limit.

use std::sync::Arc;

use memlane_core::Result;

use super::{Allocation, Backing};
use crate::backend::{ArrayLayout, Backend, Call, Driver, Place};
use crate::stream::{Owner, Stream};

/// Dropped only once all work on it has finished.
struct Unpooled {
    driver: Arc<Driver>,
    place: Place,
    bytes: usize,
    /// The host memory that the block uses, if any.
    storage: Option<Owner>,
}

impl Drop for Unpooled {
    fn drop(&mut self) {
        // SAFETY: the backend made the block, and its allocation has waited.
        let free = |backend: &dyn Backend| unsafe { backend.free(self.place, self.bytes) };
        if self.driver.call(Call::Release, free).is_err() {
            // The block is leaked, so what it uses must be too.
            std::mem::forget(self.storage.take());
        }
    }
}

impl Allocation {
    /// The block of `bytes`, which is not 0, that `make` returns. It outlives its `storage`'s use.
    ///
    /// # Safety
    /// `make` returns a new block of that size, which the backend's `free` frees.
    pub(super) unsafe fn unpooled(
        home: &Stream,
        bytes: usize,
        storage: Option<Owner>,
        make: &dyn Fn(&dyn Backend) -> Result<Place>,
    ) -> Result<Self> {
        let driver = &home.shared().driver;
        let (place, charge) =
            home.shared().memory.charge(bytes, &mut || driver.call(Call::Allocate, make))?;
        let block = Unpooled { driver: Arc::clone(driver), place, bytes, storage };
        Ok(Self::new(home, place, bytes, Backing::Owned(Box::new((block, charge)))))
    }

    /// An array whose elements take `bytes`, which is not 0.
    pub(super) fn array(home: &Stream, bytes: usize, layout: ArrayLayout) -> Result<Self> {
        // SAFETY: `create_array` makes such a block.
        unsafe { Self::unpooled(home, bytes, None, &|backend| backend.create_array(layout)) }
    }
}
