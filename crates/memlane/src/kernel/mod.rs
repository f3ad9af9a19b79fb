//! Kernels: device code in modules, or closures on the CPU backend, and launching them.
//!
//! A launch checks all that can be known of its arguments, and orders itself by how they are
//! borrowed. What a kernel does inside its buffers cannot be checked, so launching is `unsafe`.

mod arguments;
mod closure;
mod grid;
mod launch;
mod list;
mod module;
mod sampler;
mod slices;

pub(crate) use arguments::Passed;
pub use arguments::{KernelArg, KernelArgs};
pub use closure::KernelFn;
pub use grid::Grid;
pub use list::KernelArgList;
pub use module::{Kernel, Module};
pub use sampler::Sampler;
pub use slices::AsSlice;
