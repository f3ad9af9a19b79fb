#![doc = include_str!("../README.md")]

mod cuda_status;
mod error;
mod types;

pub mod driver;
pub mod nvrtc;
pub mod opencl;
pub mod runtime;

pub use error::{Error, ErrorKind, Result};
pub use types::advice::{Location, MemoryAdvise, RangeAdvice};
pub use types::context_flags::ContextFlags;
pub use types::copy_kind::MemoryCopyKind;
pub use types::mem_config::{HostAccess, KernelAccess, MemConfig, MemLocation};
pub use types::mem_flags::{MemFlags, MemLocationMemFlags};
pub use types::memory_type::{MemoryType, PointerAttributes};
