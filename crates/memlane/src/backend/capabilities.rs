//! The ways in which devices differ. The layers above ask these, and never which backend it is.

#![forbid(unsafe_code)]

use super::BackendKind;

/// What the layers above must know of an open device. It never changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    pub(crate) kind: BackendKind,
    /// Its position among the devices of its domain.
    pub(super) index: usize,
    /// Backends with equal domains can use each other's blocks and wait for each other's events.
    /// See [`Self::CUDA_DOMAIN`].
    pub(crate) domain: usize,

    /// Whether a block's handle is an address, so that any byte in it can be named to a kernel or to
    /// another library. If not, it is an opaque object, which the pool hands out only whole.
    pub(crate) pointers: bool,
    /// Whether device memory is plain host memory, which the host can use once a queue is idle.
    pub(crate) device_memory_on_host: bool,
    /// Whether two queues may write different parts of one block at once. If not, uses of a device
    /// block are ordered as if each covered all of it.
    pub(crate) disjoint_writes: bool,
    /// Whether a queue can fill pinned memory, or copy within it. If not, the host does that itself.
    pub(crate) queued_host_ops: bool,
    /// Whether [`Op::CopyTable`](super::Op::CopyTable) works.
    pub(crate) copy_tables: bool,
    /// Whether [`Op::Codec`](super::Op::Codec) works.
    pub(crate) packs: bool,
    /// Whether a [`BlockingCopy`](super::BlockingCopy) works.
    pub(crate) blocking_copies: bool,
    /// Whether a copy from registered memory may read it while being enqueued, ahead of its turn.
    pub(crate) reads_registered_early: bool,
    /// Whether a queue may hold another library's commands back until an event is recorded on it.
    pub(crate) lazy_queues: bool,
    /// Whether the driver itself holds back a caller who queues too much.
    pub(crate) bounded_queues: bool,
    /// Whether a fatal error ends only this context, and leaves the others of its domain working.
    pub(crate) fails_alone: bool,
    /// Whether a new block is sure to hold zeros.
    pub(crate) allocates_zeros: bool,
    /// Whether freeing or unregistering a block waits for the work of every queue. Unmapping never does.
    pub(crate) frees_wait: bool,
    /// Whether kernels are [closures](super::HostFunction).
    pub(crate) host_kernels: bool,
    /// Whether host and device may use [`Space::Managed`](super::Space::Managed) memory at the same
    /// time. If not, it is never asked for.
    pub(crate) concurrent_managed: bool,
    /// Whether registered memory moves as fast as memory that was allocated pinned.
    pub(crate) pins_by_registering: bool,

    /// Without `pointers`, a kernel's buffer starts at a multiple of this many bytes into its block.
    pub(crate) argument_alignment: usize,
    pub(crate) total_memory: usize,
    /// The largest device block that can be allocated.
    pub(crate) max_block: usize,
    /// The largest pinned block, as far as the driver is concerned.
    pub(crate) max_pinned_block: usize,
    /// The host memory node nearest to the device, where there are several.
    pub(crate) numa_node: Option<u32>,
}

impl Capabilities {
    /// Shared by all CUDA devices. An OpenCL backend's domain is its context's address.
    pub(super) const CUDA_DOMAIN: usize = 1;
    /// Shared by all CPU contexts.
    pub(super) const CPU_DOMAIN: usize = 2;
}
