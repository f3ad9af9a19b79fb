#![doc = include_str!("../README.md")]

#[macro_use]
mod table;
mod error;
mod generated;
mod loader;

pub mod driver;
pub mod nvrtc;
pub mod opencl;
pub mod runtime;

pub use error::{LoadError, MissingSymbol};
