#![doc = include_str!("../README.md")]
//!
//! # Where to look
//!
#![cfg_attr(docsrs, doc = "The [manual] explains each topic, and has the measurements.")]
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
#![cfg_attr(
    feature = "safetensors",
    doc = " | Load and save a model's tensors | [`checkpoint`], with the feature `safetensors` or `gguf` |"
)]
//! | Stream more data than fits | [`Pipeline`] |
//! | Swap models, or run one that does not fit | [`offload`] |
//! | Wait, or await | [`Event`], [`Stream::upload_async`], [`Stream::download_async`] |
//! | Run kernels | [`Module`], [`Kernel`], [`Stream::launch`], [`Graph`] |
//! | Bound and watch memory | [`Context::set_memory_limit`], [`Context::trim`], [`Stats`], [`tracking`] |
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
//! - A conversion that consumes memory drops it on an error. Its `try_` form, such as
//!   [`DeviceBuffer::try_cast`], gives it back.

// How the inside fits together
//
// `docs/architecture.md` lists the layers, which use only those below them, and defines the words
// (block, page, slab, slot, batch, chunk, span). This is the contract that they keep together.
//
// A device runs work later, and on several queues at once. Rust's borrows end when a call returns,
// so they cannot protect memory that the device is still using. memlane closes that gap with one
// rule: *every allocation lists the unfinished work on it, and whoever comes next waits for that*.
//
// 1. All work starts in `order::submit`. It makes the queue wait for the conflicting uses that other
//    queues have listed, enqueues, and lists the new use. Host access waits for the same list. The
//    list is in the allocation, and not in a guard or a future, because `mem::forget` may skip any
//    destructor: forgetting a value can then leak memory, but never free it early.
// 2. Borrows still decide who may *start* work. A read needs a `Span`, which a shared borrow gives,
//    and a write needs a `SpanMut`, which only a mutable borrow gives. So two conflicting uses are
//    never being submitted at the same moment, and a use is always listed before the next one looks.
//    That is why submitting takes no lock.
// 3. Dropped memory takes its list along. The pool hands it to the block's next owner, and gives
//    memory back to the driver only once the list is empty. If that cannot be shown, as after a
//    device error, the memory is leaked: a leak is safe, and a use after free is not.
// 4. Memory that the caller merely lends (a slice, a borrowed registration) has no list that could
//    outlive the borrow, so the device has finished with it before the call returns.
// 5. Backends trust their callers. Checks, ordering, pooling and staging are written once, above
//    them, and so behave alike on all three; `backend` states what each side may assume. Every call
//    passes through one `Gate`, which is the single place to refuse calls in a forked child, to keep
//    the first fatal error, and to let tests inject faults.
// 6. A stalled stream delays no other. No lock is held while waiting for the device, or while user
//    code runs (a waker, a closure, the drop of an owner), since either can take for ever.

// First, so that all the others have its macro for documentation.
#[macro_use]
mod diagnostics;

mod backend;
#[cfg(doctest)]
mod compile_fail;
mod context;

mod dtype;
mod file;
mod graph;
mod kernel;
mod memory;
mod order;
mod os;
mod pipeline;
mod pool;
mod staging;
mod sync;
mod transfer;

#[cfg(feature = "safetensors")]
pub mod checkpoint;
pub mod interop;
pub mod offload;
// Only in the workspace do its tests turn this feature on.
#[cfg(any(docsrs, all(doctest, feature = "unstable-testing")))]
pub mod manual;
pub mod prelude;
#[cfg(feature = "safetensors")]
pub mod safetensors;
#[cfg(feature = "unstable-testing")]
#[doc(hidden)]
pub mod testing;
pub mod tracking;

#[doc(no_inline)]
pub use bytemuck;
#[doc(inline)]
pub use memlane_core::{
    ContextFlags, Error, ErrorKind, HostAccess, KernelAccess, Location, MemConfig, MemFlags,
    MemLocation, MemoryAdvise, MemoryCopyKind, MemoryType, RangeAdvice, Result,
};

pub use crate::backend::{BackendKind, Sampling, StreamPriority};
pub use crate::context::{Context, Device, Event, EventFuture, Stats, Stream};
pub use crate::file::{FileLoader, FileRange};
pub use crate::graph::{Graph, GraphBuilder, GraphOperands};
pub use crate::kernel::{
    AsSlice, Grid, Kernel, KernelArg, KernelArgList, KernelArgs, KernelFn, Module, Sampler,
};
pub use crate::memory::{
    Array, ArrayElement, CastError, ConfiguredBuffer, Continuous, DeviceBuffer, DeviceMemory,
    Dimension, GrowableBuffer, Ix1, Ix1Layered, Ix2, Ix2Layered, Ix3, Memory, PageLockedMemory,
    RegisteredMemory, Source, Target, Texture, View, ViewMut,
};
pub use crate::pipeline::{ChunkSink, ChunkSource, Pipeline};
pub use crate::transfer::{Pitch, Region, Transfer, TransferError};
