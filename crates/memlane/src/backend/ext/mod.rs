//! What not every backend can do. Each is a trait of its own, which [`Backend`](super::Backend)
//! hands out if it has it, and each works under the [backend contract](super).

mod foreign;
mod graphs;
mod hints;
mod ipc;
mod mem_flags;
#[cfg(feature = "unstable-testing")]
mod scheduling;
mod virtual_memory;

pub(crate) use foreign::check_alignment;
pub(super) use foreign::check_not_null;
pub(crate) use foreign::{Foreign, QueueScope};
pub(crate) use graphs::{GraphId, Graphs, OwnedGraph};
pub(crate) use hints::Hints;
pub(crate) use ipc::{Ipc, IpcKey, ipc};
pub(crate) use mem_flags::BufferFlags;
#[cfg(feature = "unstable-testing")]
pub(crate) use scheduling::Scheduling;
pub(crate) use virtual_memory::{VirtualMemory, virtual_memory};
