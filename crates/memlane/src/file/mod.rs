//! Loading files into device memory, and saving it.
//!
//! Threads read straight into staging slots. Nothing is memory-mapped, so a file that shrinks is an
//! error and never a signal, and a load that fails gives no buffer.

mod atomic_file;
mod batch;
mod destination;
mod future;
mod input;
mod layout;
mod load;
mod overwrite;
mod save;
mod temp_file;

pub(crate) use atomic_file::AtomicFile;
pub(crate) use input::Input;
pub(crate) use load::MAX_UNTRUSTED;
pub use load::{FileLoader, FileRange};
