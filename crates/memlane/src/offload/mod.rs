//! Keeping device memory on the host until it is needed, and bringing it back faster than PCIe
//! would carry it.
//!
//! | To | Use |
//! |---|---|
//! | Let models take turns, each at its own addresses | [`Group`] |
//! | Keep a copy that restores into any memory | [`Parked`] |
//! | Run a model that is larger than the device's memory | [`Layers`] |
//! | Do that with tensors that another library allocates | [`Schedule`] |
//!
//! The copy is in pinned host memory. The device packs it losslessly wherever that pays, as it does for
//! bf16 and f32 weights, and unpacks it on the way back.

mod chunk;
mod group;
mod host;
mod layers;
mod park;
mod parked;
mod plan;
mod restore;
mod schedule;
mod sleep;

pub use group::Group;
pub use layers::Layers;
pub use parked::Parked;
pub use schedule::Schedule;
