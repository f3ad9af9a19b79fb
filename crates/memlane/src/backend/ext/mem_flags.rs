//! Buffers that the driver itself makes with a location and access flags, as OpenCL's does.

use memlane_core::{MemConfig, MemFlags, Result};

use crate::backend::Place;

pub(crate) trait BufferFlags {
    /// Makes a device block, which `Backend::free` frees.
    ///
    /// `host` is 0 if the location takes no data. Else it is valid for `bytes`: during this call if
    /// it is copied, and during all work on the block if it is kept in place.
    unsafe fn allocate_configured(
        &self,
        config: MemConfig,
        bytes: usize,
        host: usize,
    ) -> Result<Place>;
    /// The flags that the driver reports for a device block.
    unsafe fn flags_of(&self, block: Place) -> Result<MemFlags>;
}
