//! A context's switch for [tracking](crate::tracking), and its report.

#![forbid(unsafe_code)]

use super::Context;
use crate::tracking::Report;

impl Context {
    /// Turns [tracking](crate::tracking) on or off for memory that is made from now on. By default
    /// it is on only if `MEMLANE_TRACKING` is set, to anything but `0` or nothing.
    ///
    /// While it is on, each allocation and drop takes a lock.
    #[doc(alias = "record_memory_history")]
    pub fn set_tracking(&self, on: bool) {
        for pool in [&self.shared().memory, &self.shared().pinned] {
            pool.accounting.tally.set_on(on);
        }
    }

    /// Says who holds the memory that was made while [tracking](crate::tracking) was on. This never
    /// waits for the device.
    #[doc(alias = "memory_snapshot")]
    pub fn memory_report(&self) -> Report {
        let (device, pinned) = (&self.shared().memory.accounting, &self.shared().pinned.accounting);
        let ([live, at_peak], [pinned, _]) = (device.tally.holders(), pinned.tally.holders());
        Report { live, at_peak, pinned, live_bytes: device.live() }
    }
}
