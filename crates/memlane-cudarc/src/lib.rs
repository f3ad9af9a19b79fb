#![doc = include_str!("../README.md")]

mod cards;
mod error;
mod lendable;
mod lending;
mod transfers;

pub use cards::{borrow_stream, context, release};
pub use lendable::Lendable;
pub use lending::{lend, lend_unordered};
pub use transfers::{download, from_file, from_slice, load_into, to_vec, upload};
