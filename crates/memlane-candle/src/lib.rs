#![doc = include_str!("../README.md")]

mod builder;
mod capture;
#[cfg(feature = "cuda")]
mod cuda;
mod dtype;
mod error;
mod files;
mod forecast;
mod gguf;
mod guesses;
mod host;
mod load;
mod offload;
mod part;
mod reload;
mod save;
mod transfers;
#[cfg(any(feature = "cuda", test))]
mod window;

pub use builder::{ShardedSafeTensors, ShardedVarBuilder, sharded_var_builder, var_builder};
pub use gguf::{Gguf, load_gguf};
pub use load::load;
pub use offload::{Layers, ParkedWeights};
pub use reload::reload;
pub use save::save;
pub use transfers::{from_slice, to_device, to_vec};
