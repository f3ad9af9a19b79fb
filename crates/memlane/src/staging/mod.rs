//! Staging: moving bytes between the device and host memory that is not pinned.
//!
//! A device copies at PCIe's speed only from and to pinned memory. Given a plain address, the driver
//! copies through a pinned buffer of its own on one thread, at a fraction of that. So slices and files
//! pass through our pinned slots instead, which several threads fill or drain while the device copies
//! the ones before.

mod direct;
pub(crate) mod engine;
mod exchange;
pub(crate) mod memcpy;
mod plan;
mod threads;
mod warm_up;

pub(crate) use direct::Direct;
pub(crate) use exchange::Host;
pub(crate) use plan::{Cuts, Grain, Plan};
pub(crate) use threads::Threads;
