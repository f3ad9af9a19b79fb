//! Blocks that come straight from the driver. They count in the device pool's statistics and limit.

use memlane_core::Result;

use super::{Allocation, Backing};
use crate::backend::Owner;
use crate::backend::{ArrayLayout, Backend, Call, Origin, OwnedBlock, Place};
use crate::context::Stream;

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
        let gate = &home.shared().gate;
        let (place, reservation) = home
            .shared()
            .memory
            .reserve_unpooled(bytes, &mut || gate.call(Call::Allocate, make))?;
        // SAFETY: the caller's promise, and an allocation drops its owner once its work has finished.
        let block = unsafe { OwnedBlock::new(gate, place, bytes, Origin::Allocated, storage) };
        Ok(Self::new(home, place, bytes, Backing::Owned(Box::new((block, reservation)))))
    }

    /// An array whose elements take `bytes`, which is not 0.
    pub(super) fn array(home: &Stream, bytes: usize, layout: ArrayLayout) -> Result<Self> {
        // SAFETY: `create_array` makes such a block.
        unsafe { Self::unpooled(home, bytes, None, &|backend| backend.create_array(layout)) }
    }
}
