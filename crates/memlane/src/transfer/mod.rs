//! Moving bytes between memory objects, and from and to slices.

mod array;
mod blocks;

mod configured;
mod copy;

mod future;
mod growable;

mod region;
mod route;
mod slices;

pub(crate) use future::is_background_thread;
pub use future::{Transfer, TransferError};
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
