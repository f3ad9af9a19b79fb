//! Managed memory, which both host and device use.

use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::{ErrorKind, MemoryType, Result};

use super::linear::{continuous, source, target};
use super::mirror::Mirror;
use super::promise::Promise;
use super::{Allocation, Backing, PageLockedMemory, Part, or_panic};
use crate::backend::{Call, Gate, Origin, OwnedBlock, Space};
use crate::context::Stream;
use crate::pool::address_map::{Layer, Listing};
use crate::tracking::Caller;

/// Managed memory: kernels use it as device memory, and the host as a slice.
///
/// On CUDA the driver moves pages as they are touched. On OpenCL, and on cards without concurrent
/// managed access, it is a host copy and a device copy, and each is refreshed whole when the other
/// is newer. It is not pooled, so dropping it waits for the work on it.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let mut memory = DeviceMemory::<i32>::zeros(&ctx, 3);
/// memory[0] = 5;
/// ctx.stream().fill(&mut memory.view_mut(1..), 7)?;
/// assert_eq!(memory.as_slice(), [5, 7, 7]);
/// assert_eq!(memory.as_slice().memory_type(), MemoryType::Device);
/// # Ok::<(), memlane::Error>(())
/// ```
#[doc(alias = "cudaMallocManaged", alias = "cuMemAllocManaged", alias = "unified")]
pub struct DeviceMemory<T> {
    pub(crate) part: Part<T>,
}

source!(DeviceMemory<T>, |memory| memory.part.span(), memory.part.len);
target!(DeviceMemory<T>, |memory| memory.part.span_mut());
continuous!(DeviceMemory<T>);

impl<T: Pod> DeviceMemory<T> {
    /// Makes `len` zeros.
    ///
    /// # Panics
    /// Where [`Self::try_zeros`] fails.
    #[track_caller]
    pub fn zeros(on: &impl AsRef<Stream>, len: usize) -> Self {
        or_panic(Self::try_zeros(on, len))
    }

    /// Makes `len` zeros.
    ///
    /// # Errors
    /// `SizeOverflow`, or `OutOfMemory`, which includes the case that the process's managed memory
    /// would be more than the device has room for.
    #[track_caller]
    pub fn try_zeros(on: &impl AsRef<Stream>, len: usize) -> Result<Self> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let gate = &stream.shared().gate;
        let bytes = Allocation::size_for::<T>(stream, len)?;
        let allocation = match bytes {
            0 => Allocation::empty(stream, Space::Managed),
            _ if is_mirrored(gate) => mirrored(stream, bytes)?,
            _ => managed(stream, bytes)?,
        };
        let mut part = Part::new(allocation, len);
        // A mirror starts as zeros.
        if part.allocation.mirror.is_none() && !gate.capabilities.allocates_zeros {
            stream.fill_span(part.span_mut(), &[0])?;
        }
        Ok(Self { part })
    }
}

fn is_mirrored(gate: &Gate) -> bool {
    #[cfg(feature = "unstable-testing")]
    if gate.hooks.force_mirrors.load(std::sync::atomic::Ordering::Relaxed) {
        return true;
    }
    !gate.capabilities.concurrent_managed
}

fn mirrored(stream: &Stream, bytes: usize) -> Result<Allocation> {
    let mut device = Allocation::on_device(stream, bytes)?;
    let host = PageLockedMemory::<u8>::try_zeros(stream, bytes)?;
    device.mirror = Some(Box::new(Mirror::new(Arc::clone(&host.part.allocation))));
    Ok(device)
}

fn managed(stream: &Stream, bytes: usize) -> Result<Allocation> {
    let shared = stream.shared();
    let mut refusal = None;
    let made = shared.memory.reserve_unpooled(bytes, &mut || {
        let promise =
            Promise::new(stream, bytes).inspect_err(|error| refusal = Some(error.clone()))?;
        refusal = None;
        let place =
            shared.gate.call(Call::Allocate, |backend| backend.allocate(Space::Managed, bytes))?;
        let listing =
            Listing::new(Layer::Block, place.host..place.host + bytes, MemoryType::Device);
        // SAFETY: the block is new, and an allocation drops its owner once its work has finished.
        let block = unsafe { OwnedBlock::new(&shared.gate, place, bytes, Origin::Allocated, None) };
        Ok((place, (listing, promise, block)))
    });
    let ((place, owner), reservation) = made.map_err(|error| match refusal {
        Some(refusal) if refusal.kind() == ErrorKind::OutOfMemory => {
            error.context(refusal.to_string())
        }
        _ => error,
    })?;
    Ok(Allocation::new(stream, place, bytes, Backing::Owned(Box::new((owner, reservation)))))
}
