//! Safe GPU memory at the speed of the link.

mod addresses;
mod backend;
mod brief_lock;
mod bytes;
mod context;
mod device;
mod event;
mod graph;
mod kernel;
mod lock;
#[cfg(doctest)]
mod manual;
mod memory;
mod order;
mod os;
mod pool;
#[cfg(doctest)]
mod refused;
mod size;
mod stats;
mod stream;
mod threads;
mod trace;
mod transfer;

pub mod interop;
pub mod prelude;
#[cfg(feature = "safetensors")]
pub mod safetensors;
#[cfg(feature = "unstable-testing")]
#[doc(hidden)]
pub mod testing;

pub use memlane_core::{Error, Result};

#[doc(inline)]
pub use prelude::*;
