//! Ordering: which work must wait for which.
//!
//! A stream is a [`Timeline`] with a counter, and a [`Stamp`] is a count on one. An allocation's
//! [`Tracker`] lists its unfinished uses. [`submit`] is the one way that work starts, so the lists
//! are always complete. They live in the allocation, never in a guard, so forgetting a value can
//! only leak.

#![forbid(unsafe_code)]

mod backlog;
mod lazy_queue;
mod orphans;
mod pending;
mod submit;
mod timeline;
mod tracker;
mod waiter;

pub(crate) use orphans::Orphans;
pub(crate) use pending::Pending;
pub(crate) use submit::{Access, Work, submit};
pub(crate) use timeline::{Stamp, Timeline};
pub(crate) use tracker::Tracker;
pub(crate) use waiter::Signal;
