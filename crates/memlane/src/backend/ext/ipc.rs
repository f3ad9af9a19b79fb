//! Device blocks that another process can open.

use memlane_core::Result;

use crate::backend::{Backend, Place, unsupported};
use crate::os::SharedName;

/// What another process finds a block by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum IpcKey {
    Cuda([u8; 64]),
    Pages(SharedName),
}

/// A backend is given only keys of its own kind.
pub(crate) trait Ipc {
    /// A key opens whole multiples of this many bytes, so a block must be one to show nothing else.
    fn granularity(&self) -> usize;
    /// Allocates a device block as `Backend::allocate` does, and gives its key.
    fn create_shared(&self, bytes: usize) -> Result<(Place, IpcKey)>;
    /// Maps the first `bytes` of another process's block, which outlives the mapping.
    unsafe fn open_shared(&self, key: &IpcKey, bytes: usize) -> Result<Place>;
    /// Frees a block that was created with this key, or with none ends a mapping that was opened.
    unsafe fn close_shared(
        &self,
        block: Place,
        bytes: usize,
        created: Option<IpcKey>,
    ) -> Result<()>;
}

pub(crate) fn ipc(backend: &dyn Backend) -> Result<&dyn Ipc> {
    let missing = || unsupported(backend.capabilities().kind, "sharing between processes");
    backend.ipc().ok_or_else(missing)
}
