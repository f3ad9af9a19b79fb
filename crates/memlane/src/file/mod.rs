//! Loading files into device memory, and saving it.
//!
//! Threads read straight into staging slots. No input is memory-mapped, so a file that shrinks is an
//! error and never a signal, and a load that fails gives no buffer.
//!
//! Every load ends in one engine, `batch`, which takes an `Extent` of an open file for each target.
//! `job` feeds it from many files, and `load` and `ranges` are the public calls.

mod atomic_file;
mod batch;
mod buffers;
#[cfg(feature = "safetensors")]
mod convert;
mod destination;
#[cfg_attr(not(feature = "safetensors"), allow(dead_code))]
mod extent;
mod future;
mod gather;
mod input;
mod job;
mod layout;
mod load;
mod overwrite;
mod ranges;
mod save;
mod scratch;
mod temp_file;

pub(crate) use atomic_file::AtomicFile;
pub(crate) use extent::Extent;
pub(crate) use input::Input;
pub use load::FileLoader;
pub(crate) use load::MAX_UNTRUSTED;
pub use ranges::FileRange;
#[cfg(feature = "safetensors")]
pub(crate) use {
    extent::{Conversion, Repeat},
    job::{JobFile, Part},
};
