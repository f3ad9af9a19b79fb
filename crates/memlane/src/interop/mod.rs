//! Working beside other libraries and other processes.
//!
//! memlane never frees or destroys what it does not own. Handles are plain pointers, so nothing
//! here depends on another crate's version:
//!
//! | Handle | CUDA | OpenCL | CPU |
//! |---|---|---|---|
//! | context | `CUcontext` | `cl_context` | null |
//! | stream | `CUstream`, `cudaStream_t` | `cl_command_queue` | opaque |
//! | memory | device address | `cl_mem` | host address |
//!
//! | To | Use |
//! |---|---|
//! | put our work on their stream | [`borrow_stream`] |
//! | use their memory | [`wrap_memory`], [`with_memory`], [`with_memories`] |
//! | let them use our memory | [`lend`], and [`lend_unordered`] during a stream capture |
//! | exchange tensors with PyTorch, NumPy and others | [`DlpackTensor`] |
//! | share a buffer with another process | [`ShareHandle`] |

mod contexts;
mod dlpack;
mod foreign_memory;
mod ipc;
mod lending;
mod streams;

pub use crate::dtype::DlpackType;
pub use contexts::{borrow_opencl_context, count_transfer, raw_context, warm_up_staging};
pub use dlpack::{DlpackTensor, ReadOnlyBuffer};
pub use foreign_memory::{with_memories, with_memory, wrap_memory};
pub use ipc::ShareHandle;
pub use lending::{Loan, lend, lend_unordered};
pub use streams::{borrow_stream, raw_stream};

use memlane_core::{Error, ErrorKind};

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
