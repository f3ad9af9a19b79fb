//! Locks, waits and threads. Nothing here knows of devices.

mod backoff;
mod fork;
mod mutex;
mod oneshot;
mod serial_queue;
mod spin_lock;
mod thread_pool;
pub(crate) mod threads;

pub(crate) use backoff::Backoff;
pub(crate) use fork::{PerProcess, without_forks};
pub(crate) use mutex::Mutex;
pub(crate) use oneshot::{Oneshot, WakerKey};
pub(crate) use serial_queue::SerialQueue;
pub(crate) use spin_lock::{SpinGuard, SpinLock};
pub(crate) use thread_pool::{ThreadPool, Worker};
