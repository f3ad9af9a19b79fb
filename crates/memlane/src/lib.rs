#![doc = include_str!("../README.md")]
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Choose and open a device | [`Device`], [`Context`] |
//! | Hold data on it | [`DeviceBuffer`]; for special needs [`GrowableBuffer`], [`Array`], [`ConfiguredBuffer`] |
//! | Hold data that the host uses too | [`PageLockedMemory`], [`RegisteredMemory`], [`DeviceMemory`] |
//! | Work on a part of any of those but an array | [`View`], [`ViewMut`] |
//! | Move data | [`Stream::upload`], [`Stream::download`], [`Stream::copy`], [`Stream::fill`] |
//! | Move scattered or strided data | [`Stream::copy_blocks`], [`Stream::copy_region`] |
//! | Load and save files | [`DeviceBuffer::from_file`], [`FileLoader`], [`Stream::save`] |
//! | Stream more data than fits | [`Pipeline`] |
//! | Wait, or await | [`Event`], [`Stream::upload_async`], [`Stream::download_async`] |
//! | Run kernels | [`Module`], [`Kernel`], [`Stream::launch`], [`Graph`] |
//! | Bound and watch memory | [`Context::set_memory_limit`], [`Context::trim`], [`Stats`] |
//! | Work beside other libraries and processes | [`interop`] |
//!
//! # Conventions
//!
//! - A parameter called `on` takes a `&Stream`, or a `&Context` to mean that context's own stream.
//! - The source comes before the target. Any memory object or view is a [`Source`], and any that
//!   may be written is a [`Target`].
//! - Lengths and ranges count elements, unless their name says bytes. Places in files are bytes.
//! - An element is any [`bytemuck::Pod`] type. To derive that, depend on `bytemuck` yourself.
//! - A driver's failure is an [`Error`] with an [`ErrorKind`]. The calls that panic instead, such
//!   as `zeros` and `as_slice`, each have a `try_` form.

mod addresses;
mod backend;
mod brief_lock;
mod bytes;
mod context;
mod device;
mod event;
mod graph;
mod kernel;
mod lock;
// The pages lie outside the package. Only in the workspace do its tests turn this feature on.
#[cfg(all(doctest, feature = "unstable-testing"))]
mod manual;
mod memory;
mod order;
mod os;
mod pool;
#[cfg(doctest)]
mod refused;
mod size;
mod stats;
mod stream;
mod threads;
mod trace;
mod transfer;

pub mod interop;
pub mod prelude;
#[cfg(feature = "safetensors")]
pub mod safetensors;
#[cfg(feature = "unstable-testing")]
#[doc(hidden)]
pub mod testing;

#[doc(no_inline)]
pub use bytemuck;
#[doc(inline)]
pub use memlane_core::{
    ContextFlags, Error, ErrorKind, HostAccess, KernelAccess, Location, MemConfig, MemFlags,
    MemLocation, MemoryAdvise, MemoryCopyKind, MemoryType, RangeAdvice, Result,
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
