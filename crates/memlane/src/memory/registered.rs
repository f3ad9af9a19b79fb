//! The user's own memory, pinned where it is.
//!
//! A borrow can be ended by `mem::forget`, with no drop. So work on borrowed memory finishes within
//! its call, and only a registration that owns its `Vec` is asynchronous.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::linear::{continuous, source, target};
use super::{Allocation, Backing, Part, or_panic};
use crate::backend::Owner;
use crate::backend::{Call, Origin, OwnedBlock, Space};
use crate::context::Context;
use crate::context::Stream;
use crate::pool::address_map::{Listing, PinnedListing};

/// A slice or a `Vec` of yours, pinned in place, so that the device copies it directly.
///
/// Every operation on a borrowed slice finishes before it returns. With
/// [`from_vec`](Self::from_vec) they are asynchronous, as for any other memory. Registering is slow,
/// so it pays only for memory that is copied many times.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let buffer = DeviceBuffer::from_slice(&ctx, &[1, 2, 3])?;
/// let mut data = vec![0; 3];
/// let mut registered = RegisteredMemory::new(&ctx, &mut data);
/// ctx.stream().copy(&buffer, &mut registered)?;
/// drop(registered);
/// assert_eq!(data, [1, 2, 3]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// The slice cannot go while it is registered, even if the registration is not used again:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let mut data = vec![0_u8; 8];"
    "let registered = RegisteredMemory::new(&ctx, &mut data);"
    => E0505 "drop(data);";
}]
#[doc(alias = "cudaHostRegister", alias = "cuMemHostRegister")]
pub struct RegisteredMemory<'a, T> {
    part: Part<T>,
    /// Shared with the registration, which frees it last if nobody takes it back.
    vec: Option<Arc<RawVec<T>>>,
    _loan: Loan<'a>,
}

/// Has a drop, so that the borrow lasts until the memory is unregistered.
pub(super) struct Loan<'a>(pub(super) PhantomData<&'a mut ()>);

impl Drop for Loan<'_> {
    fn drop(&mut self) {}
}

source!(RegisteredMemory<'_, T>, |memory| memory.part.span(), memory.part.len);
target!(RegisteredMemory<'_, T>, |memory| memory.part.span_mut());
continuous!(RegisteredMemory<'_, T>);

impl<'a, T: Pod> RegisteredMemory<'a, T> {
    /// Pins `data` for as long as it is borrowed.
    ///
    /// # Panics
    /// Where [`Self::try_new`] fails.
    #[track_caller]
    pub fn new(ctx: &Context, data: &'a mut [T]) -> Self {
        or_panic(Self::try_new(ctx, data))
    }

    /// Pins `data` for as long as it is borrowed.
    ///
    /// # Errors
    /// `AlreadyRegistered` if any of its bytes is pinned or managed already.
    pub fn try_new(ctx: &Context, data: &'a mut [T]) -> Result<Self> {
        // SAFETY: the bytes are lent for `'a`, which the result cannot outlive.
        let allocation = unsafe {
            register(ctx.stream(), data.as_mut_ptr().expose_provenance(), size_of_val(data), None)
        }?;
        Ok(Self { part: Part::new(allocation, data.len()), vec: None, _loan: Loan(PhantomData) })
    }

    /// Takes `data` and pins its elements.
    ///
    /// # Errors
    /// `AlreadyRegistered` if a leaked registration covers any of its bytes.
    pub fn from_vec(ctx: &Context, data: Vec<T>) -> Result<Self> {
        let vec = Arc::new(RawVec::new(data));
        let owner: Owner = Box::new(Arc::clone(&vec));
        // SAFETY: the owner keeps the bytes alive, and nothing else reaches them.
        let allocation =
            unsafe { register(ctx.stream(), vec.address, vec.len * size_of::<T>(), Some(owner)) }?;
        Ok(Self { part: Part::new(allocation, vec.len), vec: Some(vec), _loan: Loan(PhantomData) })
    }

    /// Waits for the work on the memory, unpins it, and returns the `Vec` that
    /// [`from_vec`](Self::from_vec) took. A borrowed slice is copied.
    ///
    /// # Errors
    /// `DeviceLost` if that work failed.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        let elements = self.part.host_slice_mut()?;
        let Some(vec) = self.vec else {
            return Ok(elements.to_vec());
        };
        drop(self.part);
        // SAFETY: the work on the elements has finished, and no more can start.
        Ok(unsafe { RawVec::reclaim(vec) })
    }
}

/// # Safety
/// The bytes are valid and ours alone while `owner` lives, or with none while the result is used.
pub(super) unsafe fn register(
    home: &Stream,
    address: usize,
    bytes: usize,
    owner: Option<Owner>,
) -> Result<Allocation> {
    let gate = &home.shared().gate;
    gate.check()?;
    if bytes == 0 {
        return Ok(Allocation::empty(home, Space::Pinned));
    }
    let Some(listing) = Listing::of_registration(address..address + bytes) else {
        let message =
            format!("some of the {bytes} bytes at {address:#x} are pinned or managed already");
        return Err(Error::new(ErrorKind::AlreadyRegistered, message));
    };
    // SAFETY: the caller's promise.
    let place = gate.call(Call::Register, |backend| unsafe { backend.register(address, bytes) })?;
    let borrowed = owner.is_none();
    // A borrowed slice can be freed behind a registration that was forgotten, so it is not trusted.
    let pinned = (!borrowed && gate.capabilities.pins_by_registering)
        .then(|| PinnedListing::new(gate, place, bytes));
    // SAFETY: the block is new, and an allocation drops its owner once its work has finished.
    let block = unsafe { OwnedBlock::new(gate, place, bytes, Origin::Registered, owner) };
    let mut allocation =
        Allocation::new(home, place, bytes, Backing::Owned(Box::new((pinned, listing, block))));
    allocation.borrowed = borrowed;
    Ok(allocation)
}

/// A `Vec` taken apart, so that moving it says nothing of its elements, which the device may use.
pub(super) struct RawVec<T> {
    pub(super) address: usize,
    len: usize,
    capacity: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> RawVec<T> {
    pub(super) fn new(vec: Vec<T>) -> Self {
        let mut vec = ManuallyDrop::new(vec);
        let address = vec.as_mut_ptr().expose_provenance();
        Self { address, len: vec.len(), capacity: vec.capacity(), element: PhantomData }
    }

    /// The `Vec` itself, or a copy if its registration could not end.
    ///
    /// # Safety
    /// No work uses the elements, now or later.
    pub(super) unsafe fn reclaim(vec: Arc<Self>) -> Vec<T>
    where
        T: Clone,
    {
        match Arc::try_unwrap(vec) {
            // SAFETY: this was the last owner, and its drop is skipped.
            Ok(vec) => unsafe { ManuallyDrop::new(vec).rebuild() },
            // SAFETY: no work is left, and nothing is freed.
            Err(vec) => ManuallyDrop::new(unsafe { vec.rebuild() }).to_vec(),
        }
    }

    /// # Safety
    /// No work uses the elements, and only one of the results is ever dropped or written.
    unsafe fn rebuild(&self) -> Vec<T> {
        // SAFETY: the parts came from a `Vec<T>`, and the caller's promise.
        unsafe {
            Vec::from_raw_parts(
                ptr::with_exposed_provenance_mut(self.address),
                self.len,
                self.capacity,
            )
        }
    }
}

impl<T> Drop for RawVec<T> {
    fn drop(&mut self) {
        // SAFETY: the registration was an owner until all work had finished, and this is the last.
        drop(unsafe { self.rebuild() });
    }
}
