//! Loading slices of a checkpoint's tensors: into new buffers, and into memory that the caller has.
//! And saving tensors.

mod conversions;
mod fixture;
mod slices;
mod targets;
#[cfg(unix)]
mod versions;
mod writer;
