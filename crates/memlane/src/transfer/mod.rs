//! Moving bytes: between memory objects, and from and to slices and files.
//!
//! The driver never sees a plain slice's address. Slices and files pass through pinned slots, which
//! several threads fill and drain at once, since one core copies far slower than the link.

mod array;
mod blocks;
mod cache;
mod configured;
mod copy;
mod engine;
mod file;
mod growable;
mod owned;
mod pipeline;
mod plan;
mod region;
mod slices;
mod staged;

pub use file::{FileLoader, FileRange};
pub use owned::{Transfer, TransferError};
pub use pipeline::{ChunkSink, ChunkSource, Pipeline};
pub use region::{Pitch, Region};

use memlane_core::{Error, ErrorKind, Result};

/// Fails unless a transfer's two sides are equally long.
#[inline]
pub(crate) fn check_lengths(source: usize, target: usize) -> Result<()> {
    if source == target {
        return Ok(());
    }
    let message = format!("the source has {source} elements, but the target has {target}");
    Err(Error::new(ErrorKind::LengthMismatch, message))
}
