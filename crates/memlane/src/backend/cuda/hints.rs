//! Advice and prefetch for managed memory.

use memlane_core::driver::DevicePtr;
use memlane_core::{Location, MemoryAdvise, RangeAdvice, Result};

use super::{Cuda, stream};
use crate::backend::ext::Hints;
use crate::backend::{Place, QueueId};

impl Hints for Cuda {
    fn advise(&self, start: Place, bytes: usize, advice: MemoryAdvise, to: Location) -> Result<()> {
        let _current = self.enter()?;
        self.driver.advise(start.address() as DevicePtr, bytes, advice, to)
    }

    fn advice(&self, start: Place, bytes: usize) -> Result<RangeAdvice> {
        let _current = self.enter()?;
        self.driver.range_advice(start.address() as DevicePtr, bytes)
    }

    unsafe fn prefetch(
        &self,
        queue: QueueId,
        start: Place,
        bytes: usize,
        to: Location,
    ) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is live, and the caller keeps the memory until the move is done.
        unsafe {
            self.driver.prefetch_async(start.address() as DevicePtr, bytes, to, stream(queue))
        }
    }
}
