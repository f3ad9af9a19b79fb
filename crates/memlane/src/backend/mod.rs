//! The boundary between memlane and the drivers: one trait, which CUDA, OpenCL and the CPU implement.
//!
//! Backends are thin and check nothing. Validation, ordering, pooling and staging are written once,
//! above them, so that all three behave alike and tests on the CPU cover what a card will run. The
//! implementations are private to this module. The layers above see only [`Backend`], its
//! [extensions](ext) and its [`Capabilities`], and reach them through a [`Gate`].
//!
//! # What a backend may assume
//!
//! - Every handle that it is given is alive, and came from it or from a backend of the same
//!   [`domain`](Capabilities::domain). Drivers do not check handles, and a stale one is undefined.
//! - Every range is in bounds and not empty, and a copy's two ranges do not overlap. Drivers disagree
//!   about empty ranges, and some refuse them, so they are dealt with above.
//! - Memory is freed only once all work on it has finished. Some driver calls wait by themselves, but
//!   unmapping does not, so nothing may rely on it.
//!
//! # What a backend promises
//!
//! - Any method may be called from any thread, at the same time as any other.
//! - A queue runs its work in order.
//! - The `synchronize_*` methods return, with or without an error, only when the awaited work can no
//!   longer touch memory. Their caller may free that memory next, whatever the result.
//! - A failure is an error value, never a panic. One that ends the device's useful life is
//!   `DeviceLost`, which the gate then repeats for every later call.

mod array;
mod boxes;
mod caches;
mod capabilities;
pub(crate) mod codec;
mod cpu;
mod cuda;
pub(crate) mod ext;
mod function;
mod gate;
mod handles;
pub(crate) mod host_copy;
mod op;
mod opencl;
mod owned_block;
mod place;

use std::ffi::c_void;
use std::fmt;
use std::time::Duration;

use memlane_core::{ContextFlags, Error, ErrorKind, MemoryType, Result};

pub(crate) use crate::diagnostics::Call;
pub use array::Sampling;
#[allow(unreachable_pub, reason = "named by sealed traits")]
pub use array::{ArrayKind, Channel};
pub(crate) use array::{ArrayLayout, TextureDesc};
use array::{Boxes, Piece};
pub(crate) use boxes::boxes;
pub(crate) use caches::{Cache, make_caches_give_way, register_cache, without_giving_way};
pub(crate) use capabilities::Capabilities;
use ext::{BufferFlags, Foreign, Graphs, Hints, Ipc, VirtualMemory};
pub(crate) use function::{
    Argument, Code, Extent, Function, Geometry, HostFunction, OwnedArgument, Param, ParamKind,
};
pub(crate) use gate::Gate;
pub(crate) use handles::{Fence, Queue};
pub(crate) use op::{BlockingCopy, Op, Pitched, TableEntry};
pub(crate) use owned_block::{Origin, OwnedBlock, Owner};
pub(crate) use place::{Place, Space};

/// The alignment of every block, in bytes.
pub(crate) const ALIGNMENT: usize = 256;

/// The driver family behind a device.
///
/// ```
/// # use memlane::prelude::*;
/// assert_eq!(Device::find("cpu")?.backend(), BackendKind::Cpu);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA's driver.
    Cuda,
    /// Any OpenCL platform.
    OpenCl,
    /// The built-in backend, which needs no driver.
    Cpu,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::OpenCl => "opencl",
            Self::Cpu => "cpu",
        })
    }
}

/// Whose kernels a device starts first, when those of several streams are ready.
///
/// It is a hint, which only CUDA takes. It interrupts no running thread block, has no effect on
/// copies over PCIe, and never changes the order in which memory is used.
///
/// ```
/// use memlane::{Context, StreamPriority};
///
/// let ctx = Context::new()?;
/// let (decode, prefill) = (ctx.create_stream_with(StreamPriority::High)?, ctx.create_stream()?);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamPriority {
    /// That of any other stream, which is also the lowest.
    #[default]
    Normal,
    /// The highest that the device has.
    High,
}

/// The error for a feature that a backend lacks.
pub(crate) fn unsupported(backend: BackendKind, feature: &str) -> Error {
    let message = format!("the {backend} backend does not support {feature}");
    Error::new(ErrorKind::Unsupported, message)
}

/// What is known of a device before it is opened.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceInfo {
    pub(crate) backend: BackendKind,
    /// Its position among its backend's devices.
    pub(crate) index: usize,
    pub(crate) name: String,
    pub(crate) total_memory: usize,
    pub(crate) is_gpu: bool,
}

/// A backend's devices, of which there is at least one.
pub(crate) fn devices(kind: BackendKind) -> Result<Vec<DeviceInfo>> {
    match kind {
        BackendKind::Cuda => cuda::devices(),
        BackendKind::OpenCl => opencl::devices(),
        BackendKind::Cpu => Ok(vec![cpu::device()]),
    }
}

/// Why each platform or device that is not among a backend's [`devices`] cannot be used.
pub(crate) fn left_out(kind: BackendKind) -> Vec<Error> {
    if kind == BackendKind::OpenCl { opencl::left_out() } else { Vec::new() }
}

/// Opens one of the [`devices`]. With no `flags`, those in force are left alone.
pub(crate) fn open(
    kind: BackendKind,
    index: usize,
    flags: Option<ContextFlags>,
) -> Result<Box<dyn Backend>> {
    match kind {
        BackendKind::Cuda => cuda::open(index, flags),
        BackendKind::OpenCl => opencl::open(index, flags),
        BackendKind::Cpu => Ok(cpu::open(flags)),
    }
}

/// Opens a `cl_device_id` in another library's context, and returns its index among the devices.
///
/// # Safety
/// `context` is a live `cl_context`.
pub(crate) unsafe fn open_in_cl_context(
    context: *mut c_void,
    device: *mut c_void,
) -> Result<(usize, Box<dyn Backend>)> {
    // SAFETY: the caller's promise.
    unsafe { opencl::open_in(context, device) }
}

/// What a driver that is already running knows of `address`, which another library may have pinned.
pub(crate) fn memory_type_at(address: usize) -> Option<MemoryType> {
    cuda::memory_type_at(address)
}

/// A CUDA stream, an OpenCL command queue or a CPU queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueId(pub(crate) usize);

/// A point in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EventId(pub(crate) usize);

/// Loaded device code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ModuleId(pub(crate) usize);

/// How a thread that waits for an event passes the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    /// As the context's scheduling flag says, which often means spinning.
    Scheduled,
    /// Asleep.
    Asleep,
    /// Asleep, and the event notes when it completes, for [`Backend::time_between`].
    Timed,
}

/// An open device. Each `unsafe` method needs what the [module](self) lets a backend assume.
pub(crate) trait Backend: Send + Sync {
    fn capabilities(&self) -> Capabilities;
    /// The flags in force, always with `MAP_HOST`.
    fn flags(&self) -> Result<ContextFlags>;
    /// The device's free bytes, if the driver tells.
    fn free_memory(&self) -> Result<Option<usize>>;
    fn foreign(&self) -> &dyn Foreign;
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }
    fn hints(&self) -> Option<&dyn Hints> {
        None
    }
    fn graphs(&self) -> Option<&dyn Graphs> {
        None
    }
    fn ipc(&self) -> Option<&dyn Ipc> {
        None
    }
    fn buffer_flags(&self) -> Option<&dyn BufferFlags> {
        None
    }
    #[cfg(feature = "unstable-testing")]
    fn scheduling(&self) -> Option<&dyn ext::Scheduling> {
        None
    }

    /// Allocates a block with unspecified contents.
    fn allocate(&self, space: Space, bytes: usize) -> Result<Place>;
    /// Allocates a [`Space::Array`] block with unspecified contents. It is in no [`Op::CopyTable`],
    /// and a fill repeats one element. What the device cannot make is `Unsupported`.
    fn create_array(&self, layout: ArrayLayout) -> Result<Place>;
    unsafe fn free(&self, block: Place, bytes: usize) -> Result<()>;
    /// Makes exactly these host bytes a [`Space::Pinned`] block, for every device of the domain.
    unsafe fn register(&self, host: usize, bytes: usize) -> Result<Place>;
    unsafe fn unregister(&self, block: Place) -> Result<()>;
    /// Prepares for copies with another device of the domain, and opens the direct path to it where
    /// the hardware has one. Returns whether kernels may now touch what `peer` allocates or maps.
    ///
    /// A copy that names its memory has memory of a device, and not the host's, on the other side.
    fn connect(&self, _peer: &dyn Backend) -> Result<bool> {
        Ok(true)
    }

    /// Makes a queue that waits for no other.
    fn create_queue(&self, priority: StreamPriority) -> Result<QueueId>;
    /// Does not wait: queued work still runs, and its events still complete.
    unsafe fn destroy_queue(&self, queue: QueueId) -> Result<()>;
    /// Starts `op` after the queue's earlier work, with no later call needed to get it going.
    /// Whatever `op` borrows is read before this returns.
    unsafe fn enqueue(&self, queue: QueueId, op: &Op<'_>) -> Result<()>;
    unsafe fn synchronize_queue(&self, queue: QueueId) -> Result<()>;
    /// Makes a copy in the queue's order and waits for it. Returns `false` if it made none, as a backend
    /// without [`Capabilities::blocking_copies`] always does.
    unsafe fn copy_blocking(&self, _queue: QueueId, _copy: &BlockingCopy) -> Result<bool> {
        Ok(false)
    }
    /// Whether the queue's work is being recorded into a graph instead of run.
    unsafe fn is_captured(&self, _queue: QueueId) -> Result<bool> {
        Ok(false)
    }

    /// Returns an event that completes with all the work that is on the queue now.
    unsafe fn record(&self, queue: QueueId, waiting: Waiting) -> Result<EventId>;
    /// Does not wait, and does not disturb a queue that was told to wait for the event.
    unsafe fn destroy_event(&self, event: EventId, waiting: Waiting) -> Result<()>;
    /// Holds the queue's later work back until the event completes.
    unsafe fn wait_for_event(&self, queue: QueueId, event: EventId) -> Result<()>;
    /// The same, but the queue goes on if the event's context [fails alone](Capabilities::fails_alone).
    unsafe fn wait_for_end(&self, queue: QueueId, event: EventId) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.wait_for_event(queue, event) }
    }
    unsafe fn is_complete(&self, event: EventId) -> Result<bool>;
    unsafe fn synchronize_event(&self, event: EventId) -> Result<()>;
    /// Both events are [timed](Waiting::Timed), complete, and of this device. It is never negative.
    unsafe fn time_between(&self, start: EventId, end: EventId) -> Result<Duration>;

    /// A failure to compile is `Compile`, with the compiler's log.
    fn load_module(&self, code: Code<'_>) -> Result<ModuleId>;
    /// Also ends the module's functions.
    unsafe fn unload_module(&self, module: ModuleId) -> Result<()>;
    /// An unknown name is `InvalidArgument`.
    unsafe fn function(&self, module: ModuleId, name: &str) -> Result<Function>;
}
