//! The limits on a context's pools, and the memory that the device has left.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use memlane_core::Result;

use super::Context;
use crate::pool::Pool;

impl Context {
    /// Caps [`Stats::reserved_bytes`](crate::Stats::reserved_bytes). There is no cap by default.
    ///
    /// Cached memory gives way to the cap at once. Live memory stays, and while it is above the cap
    /// the pool does not grow.
    pub fn set_memory_limit(&self, bytes: usize) {
        self.set_limit(&self.shared().memory, bytes);
    }

    /// What [`set_memory_limit`](Self::set_memory_limit) has set, or `usize::MAX`.
    pub fn memory_limit(&self) -> usize {
        self.shared().memory.accounting.limit.load(Relaxed)
    }

    /// Caps the pinned memory behind [`PageLockedMemory`](crate::PageLockedMemory), in the same
    /// way. There is no cap by default. Staging has [its own](Self::set_staging_limit).
    pub fn set_pinned_limit(&self, bytes: usize) {
        self.set_limit(&self.shared().pinned, bytes);
    }

    /// What [`set_pinned_limit`](Self::set_pinned_limit) has set, or `usize::MAX`.
    pub fn pinned_limit(&self) -> usize {
        self.shared().pinned.accounting.limit.load(Relaxed)
    }

    /// Caps [`Stats::cached_bytes`](crate::Stats::cached_bytes), the unused device memory that is
    /// kept for later allocations.
    ///
    /// By default the pool keeps a sixteenth of the device's memory, and more for as long as the
    /// program keeps asking for more. A limit that is set here holds whatever the program does.
    pub fn set_cache_limit(&self, bytes: usize) {
        let shared = self.shared();
        if !shared.gate.is_forked() {
            shared.memory.set_cache_limit(bytes);
        }
    }

    /// What [`set_cache_limit`](Self::set_cache_limit) has set, or a sixteenth of the device's memory.
    pub fn cache_limit(&self) -> usize {
        self.shared().memory.cache_limit()
    }

    /// What [`set_staging_limit`](Self::set_staging_limit) has set, or its default.
    pub fn staging_limit(&self) -> usize {
        self.shared().slots.limit()
    }

    /// The bytes of the device that no library or process holds. What this context has cached is not
    /// among them, though it serves the context's own allocations.
    ///
    /// OpenCL and the CPU backend do not tell. There it is the device's memory, less what this context
    /// has reserved.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// let ctx = Context::new()?;
    /// let room = ctx.free_memory()? + ctx.stats().cached_bytes;
    /// assert!(room <= ctx.device().total_memory());
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaMemGetInfo", alias = "cuMemGetInfo", alias = "mem_get_info")]
    pub fn free_memory(&self) -> Result<usize> {
        self.shared().memory.free_memory()
    }

    fn set_limit(&self, pool: &Pool, bytes: usize) {
        pool.accounting.limit.store(bytes, Relaxed);
        if !self.shared().gate.is_forked() && pool.accounting.reserved.load(Relaxed) > bytes {
            // A failure leaves the memory counted, and the next call that needs the device reports it.
            let _ = pool.trim();
        }
    }
}
