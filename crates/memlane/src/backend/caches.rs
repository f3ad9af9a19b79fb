//! The caches that give way when a driver call lacks memory.
//!
//! Streams, modules, graphs and the first launch of a kernel all take device memory inside the driver.
//! None of them should fail while a pool of any context on that device holds memory that it does not
//! need. Pools are a layer above, so they register here.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::Weak;

use super::Gate;
use crate::sync::PerProcess;

pub(crate) trait Cache: Send + Sync {
    /// Gives back what it holds: all of it with `wait`, and else what takes no waiting for the
    /// device. Returns whether there was any.
    fn give_way(&self, wait: bool) -> bool;
}

/// A backend's domain, and the device's index in it.
type DeviceKey = (usize, usize);

static CACHES: PerProcess<Vec<(DeviceKey, Weak<dyn Cache>)>> = PerProcess::new(Vec::new());

thread_local! {
    static EXEMPT: Cell<bool> = const { Cell::new(false) };
}

fn key(gate: &Gate) -> DeviceKey {
    (gate.capabilities.domain, gate.capabilities.index)
}

pub(crate) fn register_cache(gate: &Gate, cache: Weak<dyn Cache>) {
    let mut caches = CACHES.lock();
    caches.retain(|(_, other)| other.strong_count() > 0);
    caches.push((key(gate), cache));
}

/// Has every cache on the gate's device [give way](Cache::give_way), and returns whether any did.
pub(crate) fn make_caches_give_way(gate: &Gate, wait: bool) -> bool {
    !EXEMPT.get()
        // Giving way makes driver calls, which may lack memory in their turn.
        && without_giving_way(|| {
            let caches = CACHES.lock().clone();
            let on_device = caches.iter().filter(|(device, _)| *device == key(gate));
            on_device.filter_map(|(_, it)| it.upgrade()).filter(|it| it.give_way(wait)).count() > 0
        })
}

/// Runs `calls`, which do not unwind, so that a lack of memory in them is an error at once.
pub(crate) fn without_giving_way<R>(calls: impl FnOnce() -> R) -> R {
    let before = EXEMPT.replace(true);
    let outcome = calls();
    EXEMPT.set(before);
    outcome
}
