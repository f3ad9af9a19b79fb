//! The part of [`checkpoint`](crate::checkpoint) that loads whole tensors, under the name of its
//! format. These are the same types.

#[doc(no_inline)]
pub use half::{bf16, f16};

pub use crate::checkpoint::{Checkpoint, IntoIter, Iter, Tensor, TensorInfo, Tensors};
pub use crate::dtype::{Dtype, Element};
