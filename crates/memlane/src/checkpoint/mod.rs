//! Checkpoints: finding their files, reading their headers, and loading their tensors.
//!
//! Every header is checked in full before any device memory is taken.

#![forbid(unsafe_code)]

mod file;
mod folder;
mod format;
mod index;
mod info;
mod json;
mod limits;
mod load;
mod open;
mod tensor;
mod tensors;

use crate::dtype::{Dtype, Element};
pub use info::TensorInfo;
pub use open::Checkpoint;
pub use tensor::Tensor;
pub use tensors::{IntoIter, Iter, Tensors};
