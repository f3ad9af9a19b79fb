//! Device addresses that are reserved first, and given memory later.

use memlane_core::Result;

use crate::backend::{Backend, Place, unsupported};

/// What a backend with virtual memory can do. Every size and offset is a multiple of the granule,
/// and no size is 0. A call that fails has changed nothing.
pub(crate) trait VirtualMemory {
    /// The fewest bytes that can be mapped.
    fn granule(&self) -> Result<usize>;
    /// Reserves a [`Space::Device`](crate::backend::Space::Device) block with no memory behind it.
    fn reserve(&self, bytes: usize) -> Result<Place>;
    /// Ends a whole reservation, in which nothing is mapped.
    unsafe fn unreserve(&self, block: Place, bytes: usize) -> Result<()>;
    /// Puts pages of these sizes, with unspecified contents, side by side behind an unmapped part of
    /// a reservation.
    unsafe fn map(&self, start: Place, pages: &[usize]) -> Result<()>;
    /// Ends whole pages that lie side by side, on which all work has finished.
    unsafe fn unmap(&self, start: Place, bytes: usize) -> Result<()>;
}

pub(crate) fn virtual_memory(backend: &dyn Backend) -> Result<&dyn VirtualMemory> {
    let missing = || unsupported(backend.capabilities().kind, "growable buffers");
    backend.virtual_memory().ok_or_else(missing)
}
