//! The everyday types and traits, for a glob import.
//!
//! It does not grow, so that no release makes a name in your program ambiguous. Import by name
//! [`Error`](crate::Error), [`Result`](crate::Result), [`AsSlice`](crate::AsSlice),
//! [`CastError`](crate::CastError), [`KernelArgList`](crate::KernelArgList),
//! [`StreamPriority`](crate::StreamPriority), and what is in the modules.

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
