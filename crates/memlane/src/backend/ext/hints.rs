//! Hints about [`Space::Managed`](crate::backend::Space::Managed) memory. They change speed, never contents.

use memlane_core::{Location, MemoryAdvise, RangeAdvice, Result};

use crate::backend::{Place, QueueId};

/// What a backend that moves managed pages can be told, under the [backend contract](crate::backend). Each
/// location is the host or one of the backend's devices.
pub(crate) trait Hints {
    fn advise(&self, start: Place, bytes: usize, advice: MemoryAdvise, to: Location) -> Result<()>;
    /// What the driver has recorded.
    fn advice(&self, start: Place, bytes: usize) -> Result<RangeAdvice>;
    /// Starts to move the pages, after the queue's earlier work.
    unsafe fn prefetch(
        &self,
        queue: QueueId,
        start: Place,
        bytes: usize,
        to: Location,
    ) -> Result<()>;
}
