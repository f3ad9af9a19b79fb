//! Pinned host memory from the pool.

use bytemuck::Pod;
use memlane_core::Result;

use super::linear::{continuous, source, target};
use super::{Allocation, Part, or_panic};
use crate::context::Stream;
use crate::tracking::Caller;

/// Host memory that the device copies from and to directly, at the speed of PCIe.
///
/// It derefs to a slice, which waits for any copy that conflicts. It is ordinary cached memory, so
/// the host reads it as fast as a `Vec`.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let buffer = DeviceBuffer::from_slice(&ctx, &[1, 2, 3])?;
/// let mut pinned = PageLockedMemory::<i32>::zeros(&ctx, 3);
/// ctx.stream().copy(&buffer, &mut pinned)?; // returns at once
/// assert_eq!(pinned[..], [1, 2, 3]); // waits for the copy
/// # Ok::<(), memlane::Error>(())
/// ```
#[doc(
    alias = "cudaMallocHost",
    alias = "cudaHostAlloc",
    alias = "cuMemHostAlloc",
    alias = "pinned"
)]
pub struct PageLockedMemory<T> {
    pub(crate) part: Part<T>,
}

source!(PageLockedMemory<T>, |memory| memory.part.span(), memory.part.len);
target!(PageLockedMemory<T>, |memory| memory.part.span_mut());
continuous!(PageLockedMemory<T>);

impl<T: Pod> PageLockedMemory<T> {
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
        let (mut memory, zeroed) = Self::unset(on.as_ref(), len)?;
        if !zeroed {
            memory.part.span_mut().zero_on_host()?;
        }
        Ok(memory)
    }

    /// Memory that may hold an earlier owner's data, and whether it is known to hold zeros.
    pub(crate) fn unset(stream: &Stream, len: usize) -> Result<(Self, bool)> {
        let (allocation, zeroed) =
            Allocation::pinned(stream, Allocation::size_for::<T>(stream, len)?)?;
        Ok((Self { part: Part::new(allocation, len) }, zeroed))
    }
}
