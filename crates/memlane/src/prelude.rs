//! Everything at the crate's root but [`Error`](crate::Error) and [`Result`](crate::Result).

pub use memlane_core::{ContextFlags, ErrorKind, MemoryCopyKind, MemoryType};

pub use crate::backend::BackendKind;
pub use crate::context::Context;
pub use crate::device::Device;
pub use crate::event::Event;
pub use crate::kernel::{Grid, Kernel, KernelArg, KernelArgs, KernelFn, Module};
pub use crate::memory::{
    Continuous, DeviceBuffer, DeviceMemory, Memory, PageLockedMemory, RegisteredMemory, Source,
    Target, View, ViewMut,
};
pub use crate::stats::Stats;
pub use crate::stream::Stream;
pub use crate::transfer::{FileLoader, FileRange, Pitch, Region};
