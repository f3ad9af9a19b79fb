//! Device memory from the pool.

use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::Result;

use super::linear::{source, target};
use super::{Allocation, Backing, Part, handle, or_panic};
use crate::context::Stream;
use crate::diagnostics::trace;
use crate::pool::Block;
use crate::tracking::Caller;

/// Memory on the device that the host cannot read: the everyday kind.
///
/// It comes from a pool, so making and dropping one is cheap and never waits for the device. A new
/// buffer is aligned to 256 bytes. Wherever a function takes `on`, give it a `&Context` or a
/// `&Stream`.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let mut buffer = DeviceBuffer::from_slice(&ctx, &[1.0_f32, 2.0, 3.0])?;
/// let tail = buffer.split_off(1);
/// assert_eq!(buffer.to_vec()?, [1.0]);
/// assert_eq!(tail.to_vec()?, [2.0, 3.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[doc(alias = "cudaMalloc", alias = "cuMemAlloc", alias = "CudaSlice", alias = "clCreateBuffer")]
pub struct DeviceBuffer<T> {
    pub(crate) part: Part<T>,
}

source!(DeviceBuffer<T>, |buffer| buffer.part.span(), buffer.part.len);
target!(DeviceBuffer<T>, |buffer| buffer.part.span_mut());

impl<T: Pod> DeviceBuffer<T> {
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
    /// `OutOfMemory`, after which the context still works, or `SizeOverflow`.
    #[track_caller]
    pub fn try_zeros(on: &impl AsRef<Stream>, len: usize) -> Result<Self> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let mut buffer = Self::unset(stream, len)?;
        stream.fill_span(buffer.part.span_mut(), &[0])?;
        Ok(buffer)
    }

    /// Makes `len` elements without setting them, which starts no work on the device.
    ///
    /// # Errors
    /// As for [`Self::try_zeros`].
    ///
    /// # Safety
    /// No element may be read before it is written. Until then it may hold an earlier buffer's data.
    #[track_caller]
    #[inline]
    pub unsafe fn uninit(on: &impl AsRef<Stream>, len: usize) -> Result<Self> {
        let _caller = Caller::enter();
        Self::unset(on.as_ref(), len)
    }

    /// A buffer that may hold an earlier one's data. That is no undefined behaviour, but users are
    /// promised zeros or their own data, so it must be written before they get it.
    #[inline]
    pub(crate) fn unset(stream: &Stream, len: usize) -> Result<Self> {
        let bytes = Allocation::size_for::<T>(stream, len)?;
        Ok(Self { part: Part::shared(shared_allocation(stream, bytes)?, len) })
    }

    /// Keeps the elements before `at`, and returns the rest as a buffer of its own, with no copy.
    /// The memory returns to the pool once both are dropped.
    ///
    /// # Panics
    /// If `at` is past the end.
    #[track_caller]
    #[must_use = "the rest is dropped, which frees nothing yet"]
    pub fn split_off(&mut self, at: usize) -> Self {
        assert!(at <= self.len(), "cannot split {} elements at {at}", self.len());
        Self { part: self.part.split_off(at) }
    }

    /// Turns the buffer into one of another element type, with no copy.
    ///
    /// # Errors
    /// `InvalidArgument` unless the bytes are a whole number of `U`, and aligned for it. The buffer
    /// is then dropped; [`Self::try_cast`] gives it back.
    pub fn cast<U: Pod>(self) -> Result<DeviceBuffer<U>> {
        Ok(DeviceBuffer { part: self.part.cast()? })
    }
}

/// [`Allocation::for_buffer`], written straight into its `Arc`. An allocation is large, and copying
/// it there would be a good part of the cost.
fn shared_allocation(home: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
    let pool = &home.shared().memory;
    let may_be_at_hand = bytes > 0 && home.residency().is_none() && !pool.accounting.tally.is_on();
    // This comes first, since a call between here and the write would push the block out of registers.
    let shared = handle::room();
    let allocation = Arc::as_ptr(&shared).cast::<Allocation>().cast_mut();
    // SAFETY: nothing else has the `Arc` yet, and its value is written before it is used.
    unsafe {
        if may_be_at_hand
            && let Some(Block { lease, place, mut pending, .. }) =
                pool.allocate_at_hand(home.arena(), bytes)
        {
            allocation.write(Allocation::new(home, place, bytes, Backing::DevicePool(lease)));
            trace!(bytes, space = ?place.space, "allocation");
            pending.prune();
            (*allocation).tracker.inherit(&mut pending, bytes);
        } else {
            allocation.write(Allocation::for_buffer(home, bytes)?);
        }
        Ok(shared.assume_init())
    }
}
