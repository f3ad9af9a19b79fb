//! The one trait that CUDA, OpenCL and the CPU implement.
//!
//! Backends are thin and unchecked. Validation, ordering, pooling and staging are written once,
//! above them, so a backend may assume all of this:
//!
//! - Every handle that it is given came from it, or from a backend of the same
//!   [`domain`](Capabilities::domain), and is still alive.
//! - Every range is in bounds and not empty, and a copy's two ranges do not overlap.
//! - Memory is freed only once all work on it has finished.
//!
//! In return it keeps these rules:
//!
//! - Any method may be called from any thread, at the same time as any other.
//! - A queue runs its work in order. Only the `synchronize_*` methods wait for the device, and they
//!   return, with or without an error, only when that work can no longer touch memory.
//! - A failure is an error value. One that ends the device's useful life is `DeviceLost`.
//!
//! The layers above reach a backend only through [`Driver`].

mod array;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod driver;
mod function;
mod graphs;
mod handles;
mod hints;
#[cfg(feature = "unstable-testing")]
pub(crate) mod hooks;
mod op;
pub(crate) mod opencl;
mod place;
mod virtual_memory;

use std::any::Any;
use std::fmt;

use memlane_core::{ContextFlags, Error, ErrorKind, Result};

pub use array::Sampling;
#[allow(unreachable_pub, reason = "named by sealed traits")]
pub use array::{ArrayKind, Channel};
pub(crate) use array::{ArrayLayout, Boxes, Piece};
#[allow(unreachable_pub, reason = "public only with the test hooks")]
pub use driver::Call;
pub(crate) use driver::Driver;
pub(crate) use function::{Argument, Code, Function, Geometry, HostFunction, Param, ParamKind};
pub(crate) use graphs::{GraphId, Graphs, Sequence};
pub(crate) use handles::{Fence, Queue};
pub(crate) use hints::Hints;
pub(crate) use op::{Op, Pitched, TableEntry};
pub(crate) use place::{Place, Space};
pub(crate) use virtual_memory::{VirtualMemory, virtual_memory};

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

/// What the layers above must know of an open device. It never changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    pub(crate) kind: BackendKind,
    /// Backends with equal domains can use each other's blocks and wait for each other's events.
    /// See [`Self::CUDA_DOMAIN`].
    pub(crate) domain: usize,
    /// Whether a block's handle is an address. If so, blocks are split and joined, disjoint parts
    /// are ordered apart, and [`Op::CopyTable`] works. If not, a device block is used whole, and
    /// an op on [`Space::Pinned`] memory is always a copy with device memory on its other side.
    pub(crate) addresses: bool,
    /// Whether host and device may use [`Space::Managed`] memory at the same time. If not, it is
    /// never asked for.
    pub(crate) concurrent_managed: bool,
    /// Whether registered memory moves as fast as memory that was allocated pinned.
    pub(crate) pins_by_registering: bool,
    /// A buffer passed to a kernel starts at a multiple of this many bytes into its block.
    pub(crate) argument_alignment: usize,
    pub(crate) total_memory: usize,
    /// The largest block that can be allocated.
    pub(crate) max_block: usize,
    /// The host memory node nearest to the device, where there are several.
    pub(crate) numa_node: Option<u32>,
}

impl Capabilities {
    /// Shared by all CUDA devices. An OpenCL backend's domain is its context's address.
    pub(crate) const CUDA_DOMAIN: usize = 1;
    /// Shared by all CPU contexts.
    pub(crate) const CPU_DOMAIN: usize = 2;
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
}

/// An open device. Each `unsafe` method needs what the [module](self) lets a backend assume.
pub(crate) trait Backend: Any + Send + Sync {
    fn capabilities(&self) -> Capabilities;
    /// The flags in force, always with `MAP_HOST`.
    fn flags(&self) -> Result<ContextFlags>;
    /// The device's free bytes, if the driver tells.
    fn free_memory(&self) -> Result<Option<usize>>;
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }
    fn hints(&self) -> Option<&dyn Hints> {
        None
    }
    fn graphs(&self) -> Option<&dyn Graphs> {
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
    /// Opens the direct path to another device of the domain, where the hardware has one.
    fn connect(&self, _peer: &dyn Backend) -> Result<()> {
        Ok(())
    }

    /// Makes a queue that waits for no other.
    fn create_queue(&self) -> Result<QueueId>;
    /// Does not wait: queued work still runs, and its events still complete.
    unsafe fn destroy_queue(&self, queue: QueueId) -> Result<()>;
    /// Starts `op` after the queue's earlier work, with no later call needed to get it going.
    /// Whatever `op` borrows is read before this returns.
    unsafe fn enqueue(&self, queue: QueueId, op: &Op<'_>) -> Result<()>;
    unsafe fn synchronize_queue(&self, queue: QueueId) -> Result<()>;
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
    unsafe fn is_complete(&self, event: EventId) -> Result<bool>;
    unsafe fn synchronize_event(&self, event: EventId) -> Result<()>;

    /// A failure to compile is `Compile`, with the compiler's log.
    fn load_module(&self, code: Code<'_>) -> Result<ModuleId>;
    /// Also ends the module's functions.
    unsafe fn unload_module(&self, module: ModuleId) -> Result<()>;
    /// An unknown name is `InvalidArgument`.
    unsafe fn function(&self, module: ModuleId, name: &str) -> Result<Function>;
}
