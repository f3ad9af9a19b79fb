//! A model's weights in host memory, and their way back to a device.
//!
//! candle frees a tensor's memory itself, so an address cannot be kept as memlane's groups and layers
//! keep theirs. Each restore fills new storage instead, and memlane never writes to storage again once
//! it has become a tensor. So a tensor that the caller keeps stays right, whatever is restored later.

mod arrival;
mod builder;
mod contents;
mod entry;
mod layers;
mod weights;

pub use layers::Layers;
pub use weights::ParkedWeights;
