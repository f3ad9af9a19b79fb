//! Getting staging ready for a long transfer while its target is still being allocated.
//!
//! A context's first transfer starts threads and pins slots, and its first large allocation waits for the
//! driver. Each takes milliseconds, and neither needs the other.

#![forbid(unsafe_code)]

use std::thread;

use super::plan::{ALL_SLOTS, FEW_THREADS, MIN_LONG};
use crate::context::Stream;
use crate::sync::threads;

/// A transfer that follows another at once takes some slots while the device still has that one's.
const SLOTS_OF_A_SERIES: usize = ALL_SLOTS + ALL_SLOTS / 3;

impl Stream {
    /// How much of `slots` to pin for moving `bytes`, if that would be used and is not pinned yet.
    fn slots_to_pin(&self, bytes: usize, slots: usize) -> Option<usize> {
        let shared = self.shared();
        let slots = slots.min(shared.slots.limit() / 2);
        let is_staged = !shared.gate.capabilities.device_memory_on_host;
        let is_used =
            is_staged && bytes >= MIN_LONG && shared.thread_pool.max_threads() > FEW_THREADS;
        (is_used && shared.gate.check().is_ok() && shared.slots.is_short_of(slots)).then_some(slots)
    }

    /// Pins the slots for a series of transfers, of `bytes` in all.
    pub(crate) fn warm_up_staging(&self, bytes: usize) {
        if let Some(slots) = self.slots_to_pin(bytes, SLOTS_OF_A_SERIES) {
            self.shared().slots.pin_ahead(slots);
        }
    }

    /// Does `work`, while another thread pins the slots for one transfer of `bytes`.
    pub(crate) fn while_staging_warms_up<R>(&self, bytes: usize, work: impl FnOnce() -> R) -> R {
        let Some(slots) = self.slots_to_pin(bytes, ALL_SLOTS) else { return work() };
        thread::scope(|scope| {
            // Without the thread, the transfer pins its own slots.
            let _ = threads::spawn_scoped(scope, "pin", || self.shared().slots.pin_ahead(slots));
            work()
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::context::Device;
    use crate::os::PAGE;

    const SLAB: usize = 8 << 20;

    #[test]
    fn slabs_that_were_pinned_ahead_keep_to_the_limit_and_serve_slots() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        let (slots, timeline) = (&ctx.shared().slots, ctx.stream().timeline());
        slots.set_limit(3 * SLAB + PAGE);
        slots.pin_ahead(usize::MAX);
        assert_eq!((slots.reserved(), slots.is_short_of(usize::MAX)), (3 * SLAB, false));
        let taken = [(); 3].map(|()| slots.try_take(&timeline, SLAB).unwrap().unwrap());
        assert_eq!(slots.driver_allocations(), 3);
        drop(taken);
        slots.trim().unwrap();
        assert_eq!(slots.reserved(), 0);
    }

    #[cfg(feature = "unstable-testing")]
    #[test]
    fn only_the_slabs_that_the_driver_gave_stay_counted() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        // Each slab is one registration, and a refused one is then asked for in the driver's own way.
        crate::testing::fail(&ctx, None, 1, u64::MAX);
        ctx.shared().slots.pin_ahead(4 * SLAB);
        assert_eq!(ctx.shared().slots.reserved(), SLAB);
        crate::testing::clear_fault(&ctx);
    }
}
