//! Options for a context, numbered as in the CUDA driver.

use crate::{Error, ErrorKind, Result};

bitflags::bitflags! {
    /// How a context waits for its device, and how it treats kernels' local memory.
    ///
    /// At most one `SCHED_` flag may be set. The default is `MAP_HOST | SCHED_AUTO`.
    ///
    /// ```
    /// use memlane_core::ContextFlags;
    ///
    /// let sleepy = ContextFlags::default() | ContextFlags::SCHED_BLOCKING_SYNC;
    /// assert!(sleepy.validate().is_ok());
    /// assert!((sleepy | ContextFlags::SCHED_SPIN).validate().is_err());
    /// ```
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    #[doc(alias = "CUctx_flags")]
    pub struct ContextFlags: u32 {
        /// The driver chooses between spinning and yielding. This is zero, so every set contains it.
        const SCHED_AUTO = 0;
        /// A waiting thread spins: the quickest to wake, at the cost of a core.
        const SCHED_SPIN = 1;
        /// A waiting thread gives way to others between polls.
        const SCHED_YIELD = 2;
        /// A waiting thread sleeps until the device is done.
        const SCHED_BLOCKING_SYNC = 4;
        /// Kernels can reach page-locked host memory. That is always so, so the flag changes nothing.
        const MAP_HOST = 8;
        /// Local memory that grew for one kernel stays that large for the next.
        const LMEM_RESIZE_TO_MAX = 16;
    }
}

impl ContextFlags {
    /// Fails with [`ErrorKind::InvalidArgument`] on two scheduling flags, or on bits that have no name.
    pub fn validate(self) -> Result<()> {
        let scheduling = self & (Self::SCHED_SPIN | Self::SCHED_YIELD | Self::SCHED_BLOCKING_SYNC);
        let fault = if scheduling.bits().count_ones() > 1 {
            "has more than one scheduling flag"
        } else if !Self::all().contains(self) {
            "has unknown bits"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidArgument, format!("{self:?} {fault}")))
    }
}

impl Default for ContextFlags {
    fn default() -> Self {
        Self::MAP_HOST | Self::SCHED_AUTO
    }
}
