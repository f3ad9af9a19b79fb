#![doc = include_str!("../README.md")]

mod borrowable;
mod borrowing;
mod call;
mod cards;
#[cfg(feature = "safetensors")]
mod checkpoints;
mod error;
mod files;
mod lendable;
mod lending;
mod transfers;

pub use borrowable::Borrowable;
pub use borrowing::borrow;
pub use cards::{borrow_stream, context, release, side_stream};
pub use files::{FileLoader, from_file, load_into};
pub use lendable::Lendable;
pub use lending::{lend, lend_unordered};
pub use transfers::{download, from_slice, to_vec, upload};
