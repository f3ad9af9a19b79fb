//! Every type and trait at the crate's root but [`Error`](crate::Error) and [`Result`](crate::Result).

#[doc(no_inline)]
pub use crate::{
    Array, ArrayElement, BackendKind, ChunkSink, ChunkSource, ConfiguredBuffer, Context,
    ContextFlags, Continuous, Device, DeviceBuffer, DeviceMemory, Dimension, ErrorKind, Event,
    EventFuture, FileLoader, FileRange, Graph, GraphBuilder, GraphOperands, Grid, GrowableBuffer,
    HostAccess, Ix1, Ix1Layered, Ix2, Ix2Layered, Ix3, Kernel, KernelAccess, KernelArg, KernelArgs,
    KernelFn, Location, MemConfig, MemFlags, MemLocation, Memory, MemoryAdvise, MemoryCopyKind,
    MemoryType, Module, PageLockedMemory, Pipeline, Pitch, RangeAdvice, Region, RegisteredMemory,
    Sampler, Sampling, Source, Stats, Stream, Target, Texture, Transfer, TransferError, View,
    ViewMut,
};
