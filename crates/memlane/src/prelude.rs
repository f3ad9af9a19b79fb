//! Every type and trait at the crate's root but [`Error`](crate::Error) and [`Result`](crate::Result).

pub use memlane_core::{
    ContextFlags, ErrorKind, HostAccess, KernelAccess, Location, MemConfig, MemFlags, MemLocation,
    MemoryAdvise, MemoryCopyKind, MemoryType, RangeAdvice,
};

pub use crate::backend::{BackendKind, Sampling};
pub use crate::context::Context;
pub use crate::device::Device;
pub use crate::event::{Event, EventFuture};
pub use crate::graph::{Graph, GraphBuilder, GraphOperands};
pub use crate::kernel::{Grid, Kernel, KernelArg, KernelArgs, KernelFn, Module, Sampler};
pub use crate::memory::{
    Array, ArrayElement, ConfiguredBuffer, Continuous, DeviceBuffer, DeviceMemory, Dimension,
    GrowableBuffer, Ix1, Ix1Layered, Ix2, Ix2Layered, Ix3, Memory, PageLockedMemory,
    RegisteredMemory, Source, Target, Texture, View, ViewMut,
};
pub use crate::stats::Stats;
pub use crate::stream::Stream;
pub use crate::transfer::{
    ChunkSink, ChunkSource, FileLoader, FileRange, Pipeline, Pitch, Region, Transfer, TransferError,
};
