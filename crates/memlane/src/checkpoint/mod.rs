//! Checkpoints: loading a model's files into named device tensors, and saving tensors again. It
//! needs the feature `safetensors`, and GGUF needs `gguf`.
//!
//! [`Checkpoint::open`] reads and checks the headers of a safetensors or GGUF file, a sharded
//! index or a model folder, and touches no device. [`Checkpoint::load`] then moves every chosen
//! tensor as one job, through the context's staging memory, so the host never holds the model.
//!
//! ```
//! use memlane::Context;
//! use memlane::checkpoint::Checkpoint;
//!
//! # let folder = "tests/data/tiny-model";
//! let ctx = Context::new()?;
//! let tensors = Checkpoint::open(&folder)?.load(&ctx)?;
//! let weight = tensors.get("linear.weight")?;
//! assert_eq!(weight.shape(), [2, 2]);
//! assert_eq!(weight.view::<f32>()?.to_vec()?, [1.0, 2.0, 3.0, 4.0]);
//! # Ok::<(), memlane::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Load some of the tensors | [`Checkpoint::filter`], [`Checkpoint::select`] |
//! | Load one rank's part of a tensor, or convert its type | [`TensorSlice`] |
//! | Fuse tensors into one buffer | [`FileLoader::load_slices_into`](crate::FileLoader::load_slices_into) |
//! | Give a running model new weights | [`Tensors::iter_mut`] |
//! | Save, whole or in shards | [`Writer`] |
//!
//! # Limits
//!
//! Input past a limit gives [`InvalidData`](crate::ErrorKind::InvalidData), before any device
//! memory is allocated.
//!
//! | What | At most |
//! |---|---|
//! | A header, or an index | 100,000,000 bytes |
//! | Tensors in a checkpoint | 1,000,000 |
//! | Shards in a checkpoint | 10,000 |
//! | The name of a tensor, a shard or a metadata entry | 1,024 bytes |
//! | One tensor's entry in a header | 4,096 bytes |
//! | Dimensions of a tensor | 64 |
//! | Metadata entries in a header | 65,536 |
//! | Strings and arrays inside the arrays of a GGUF header | 4,000,000 |
//! | Depth of arrays in a GGUF header | 16 |

#![forbid(unsafe_code)]

mod contents;
mod file;
mod folder;
mod format;
mod index;
mod info;
mod json;
mod limits;
mod load;
#[cfg(feature = "gguf")]
mod metadata;
mod open;
mod origin;
mod slice;
mod tensor;
mod tensors;
mod version;
mod writer;

#[doc(no_inline)]
pub use half::{bf16, f16};

pub use crate::dtype::{Dtype, Element};
pub use info::TensorInfo;
#[cfg(feature = "gguf")]
pub use metadata::{MetadataArray, MetadataValue};
pub use open::Checkpoint;
pub use slice::TensorSlice;
pub use tensor::Tensor;
pub use tensors::{IntoIter, Iter, IterMut, Tensors};
pub use writer::Writer;
