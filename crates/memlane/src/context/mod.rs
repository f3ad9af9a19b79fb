//! What a program opens and holds: devices, contexts, streams and events.
//!
//! Each keeps alive what it needs, so they can be dropped in any order.

mod device;
mod event;
mod holders;
#[cfg(feature = "unstable-testing")]
mod hooks;
mod limits;
mod member;
mod residency;
mod stats;
mod stream;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{ContextFlags, MemoryCopyKind, Result};

use crate::backend::{self, Backend, Call, Gate, Queue};

use crate::order::Orphans;
use crate::pool::{Arena, OwnedPool, Preference, Purpose, Slots, Upstream};

use crate::diagnostics::trace;
use crate::sync::ThreadPool;
pub use device::Device;
pub use event::{Event, EventFuture};
pub(crate) use member::Member;
pub(crate) use residency::{Activity, Residency, Ticket};
pub use stats::Stats;
pub use stream::Stream;

/// The device memory that is cached by default is the device's, divided by this.
const CACHE_DIVISOR: usize = 16;
const PINNED_CACHE: usize = 512 << 20;

/// An open device. It has a stream of its own, and its own pools, limits and statistics.
///
/// Clones share all of that, and compare equal. Streams and memory keep their context alive, so
/// they can be dropped in any order. On CUDA it uses the device's primary context, as PyTorch and
/// cudarc do.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// ctx.set_memory_limit(64 << 20);
/// let buffer = DeviceBuffer::<u64>::zeros(&ctx, 1 << 20);
/// assert_eq!(ctx.stats().live_bytes, 8 << 20);
/// assert!(DeviceBuffer::<u8>::try_zeros(&ctx, 60 << 20).is_err());
///
/// drop(buffer);
/// ctx.trim()?;
/// assert_eq!(ctx.stats().reserved_bytes, 0);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Context(pub(crate) Stream);

/// What a context's streams share.
pub(crate) struct Shared {
    pub(crate) device: Device,
    pub(crate) gate: Arc<Gate>,
    pub(crate) memory: OwnedPool,
    pub(crate) pinned: OwnedPool,
    pub(crate) pinned_arena: Arc<Arena>,
    pub(crate) slots: Slots,
    pub(crate) thread_pool: Arc<ThreadPool>,
    pub(crate) orphans: Orphans,
    /// By [`MemoryCopyKind`].
    moved: [AtomicU64; 4],
}

impl Shared {
    fn new(device: &Device, backend: Box<dyn Backend>) -> Result<Self> {
        let gate = Arc::new(Gate::new(backend));
        let thread_pool = Arc::new(ThreadPool::new());
        let upstream = |purpose| Upstream {
            gate: Arc::clone(&gate),
            thread_pool: Arc::clone(&thread_pool),
            purpose,
        };
        let pinned = OwnedPool::new(upstream(Purpose::Pinned), Preference::Slabs, PINNED_CACHE);
        let cache = gate.capabilities.total_memory / CACHE_DIVISOR;
        Ok(Self {
            device: device.clone(),
            memory: OwnedPool::new(upstream(Purpose::Device), Preference::from_env()?, cache),
            pinned_arena: pinned.create_arena(0),
            pinned,
            slots: Slots::new(upstream(Purpose::Pinned)),
            gate,
            thread_pool,
            orphans: Orphans::default(),
            moved: Default::default(),
        })
    }

    /// Counts a transfer that has been started.
    #[inline]
    pub(crate) fn count_moved(&self, from_host: bool, to_host: bool, bytes: usize) {
        let kind = match (from_host, to_host) {
            (true, true) => MemoryCopyKind::HostToHost,
            (true, false) => MemoryCopyKind::HostToDevice,
            (false, true) => MemoryCopyKind::DeviceToHost,
            (false, false) => MemoryCopyKind::DeviceToDevice,
        };
        trace!(bytes, ?kind, device = %self.device, "transfer");
        self.moved[kind as usize].fetch_add(bytes as u64, Relaxed);
    }
}

impl Device {
    /// Opens the device, and leaves its flags as they are.
    ///
    /// # Errors
    /// Whatever the driver reports.
    pub fn create_context(&self) -> Result<Context> {
        Context::open(self, None)
    }

    /// Opens the device with `flags`. On CUDA they belong to the primary context, so they change
    /// for every library in the process. Other backends only remember them.
    ///
    /// # Errors
    /// `InvalidArgument` for more than one scheduling flag.
    #[doc(alias = "cuDevicePrimaryCtxSetFlags")]
    pub fn create_context_with(&self, flags: ContextFlags) -> Result<Context> {
        flags.validate()?;
        Context::open(self, Some(flags))
    }
}

impl Context {
    /// Opens [`Device::best`].
    ///
    /// # Errors
    /// Fails if `MEMLANE_DEVICE` names no device or `MEMLANE_POOL` no kind of pool, or if a driver is installed but does not work.
    pub fn new() -> Result<Self> {
        Device::best()?.create_context()
    }

    fn open(device: &Device, flags: Option<ContextFlags>) -> Result<Self> {
        Self::on_backend(device, backend::open(device.backend(), device.index(), flags)?)
    }

    pub(crate) fn on_backend(device: &Device, backend: Box<dyn Backend>) -> Result<Self> {
        let shared = Arc::new(Shared::new(device, backend)?);
        let queue = Queue::new(&shared.gate)?;
        Ok(Self(Stream::first(shared, queue)))
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        self.0.shared()
    }

    /// The device that this context is on.
    pub fn device(&self) -> &Device {
        &self.shared().device
    }

    /// The context's own stream, which is used wherever a context is given in place of a stream.
    pub fn stream(&self) -> &Stream {
        &self.0
    }

    /// Makes a stream whose work can overlap that of the others.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaStreamCreate")]
    pub fn create_stream(&self) -> Result<Stream> {
        Ok(Stream::on_queue(self, Queue::new(&self.shared().gate)?, None))
    }

    /// The flags in force. `MAP_HOST` is always among them.
    ///
    /// # Errors
    /// Whatever the driver reports.
    pub fn flags(&self) -> Result<ContextFlags> {
        self.shared().gate.call(Call::Query, |backend| backend.flags())
    }

    /// Caps the pinned memory that slices and files pass through. By default it is 128 MiB.
    ///
    /// A transfer that finds none left takes 64 KiB more, rather than wait for another stream.
    /// That is given back once the shortage is over.
    pub fn set_staging_limit(&self, bytes: usize) {
        self.shared().slots.set_limit(bytes);
    }

    /// Sets the most threads that work on one transfer, the caller's included, so that 1 starts
    /// none. By default it is 16. It is never more than the cores that the process may use.
    ///
    /// All contexts draw on one pool of threads, and a transfer takes fewer where more would not help.
    pub fn set_staging_threads(&self, threads: usize) {
        self.shared().thread_pool.set_max_threads(threads);
    }

    /// The context's statistics. This never waits for the device.
    pub fn stats(&self) -> Stats {
        let shared = self.shared();
        let (device, pinned) = (&shared.memory.accounting, &shared.pinned.accounting);
        let staging_bytes = shared.slots.reserved();
        Stats {
            live_bytes: device.live(),
            peak_bytes: device.peak.load(Relaxed),
            reserved_bytes: device.reserved.load(Relaxed),
            cached_bytes: if shared.gate.is_forked() { 0 } else { shared.memory.cached_bytes() },
            pinned_bytes: pinned.reserved.load(Relaxed) + staging_bytes,
            pinned_live_bytes: pinned.live(),
            staging_bytes,
            driver_allocations: device.driver_allocations.load(Relaxed) as usize,
            pinned_driver_allocations: pinned.driver_allocations.load(Relaxed) as usize
                + shared.slots.driver_allocations(),
            moved: shared.moved.each_ref().map(|bytes| bytes.load(Relaxed)),
        }
    }

    /// Gives all cached memory, device and pinned, back to the driver. It waits for any work that
    /// still uses that memory.
    ///
    /// # Errors
    /// Whatever the driver reports. Memory that could not be freed stays counted.
    #[doc(alias = "empty_cache")]
    pub fn trim(&self) -> Result<()> {
        let shared = self.shared();
        shared.gate.check()?;
        shared.memory.trim().and(shared.pinned.trim()).and(shared.slots.trim())
    }
}

impl AsRef<Stream> for Context {
    fn as_ref(&self) -> &Stream {
        &self.0
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("device", self.device()).finish_non_exhaustive()
    }
}
