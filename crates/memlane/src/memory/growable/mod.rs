//! Device memory that grows and shrinks in place.
//!
//! The allocation is the whole reserved range, so its work stays ordered across any resizing. The
//! length never passes what is mapped, and a page is unmapped only once its work has finished.

mod mapping;

use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::linear::{source, target};
use super::{Allocation, Backing, Part, Span, SpanMut};
use crate::context::Stream;
use crate::memory::size_of_slice;
use crate::sync::Mutex;
use crate::tracking::Caller;
use mapping::Mapping;

/// Device memory that grows and shrinks without moving, so growing copies nothing.
///
/// It reserves addresses for its greatest length, which takes no memory, and maps memory behind them
/// in steps of 2 MiB (or the card's own granularity). What is mapped counts in its context's
/// statistics and limit. It is not pooled, so dropping it waits for the work on it. OpenCL has no
/// such memory.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let mut log = GrowableBuffer::<u32>::new(&ctx, 1 << 28)?;
/// let address = log.address();
/// log.extend_from_slice(&[1, 2, 3])?;
/// log.resize(1 << 20)?;
/// assert_eq!(log.view(..5).to_vec()?, [1, 2, 3, 0, 0]);
///
/// log.resize(2)?;
/// assert_eq!(log.to_vec()?, [1, 2]);
/// assert_eq!(ctx.stats().reserved_bytes, 2 << 20);
/// assert_eq!(log.address(), address);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// It cannot shrink under a view:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "# let mut buffer = GrowableBuffer::<u8>::new(&ctx, 8).unwrap();"
    "let view = buffer.view(..);"
    => E0502 "buffer.resize(0).unwrap();";
    "view.to_vec().unwrap();"
}]
#[doc(alias("cuMemAddressReserve", "cuMemMap", "cuMemCreate", "expandable"))]
pub struct GrowableBuffer<T> {
    part: Part<T>,
    max_len: usize,
    /// What the mapping allows, kept here so that asking takes no lock.
    capacity: usize,
    /// Shared with the allocation, which keeps it until all work has finished. Only a mutable
    /// borrow of the buffer takes the lock, so nobody ever waits for it.
    mapping: Arc<Mutex<Mapping>>,
}

source!(GrowableBuffer<T>, |buffer| buffer.part.span(), buffer.part.len);
target!(GrowableBuffer<T>, |buffer| buffer.part.span_mut());

impl<T: Pod> GrowableBuffer<T> {
    /// Makes an empty buffer that can grow to `max_len` elements. That may be more than the device
    /// holds. New elements are written on the stream that it is made on.
    ///
    /// # Errors
    /// `Unsupported` on OpenCL, `SizeOverflow`, or `OutOfMemory` if no addresses are left.
    #[track_caller]
    pub fn new(on: &impl AsRef<Stream>, max_len: usize) -> Result<Self> {
        let _caller = Caller::enter();
        let stream = on.as_ref();
        let bytes = Allocation::size_for::<T>(stream, max_len)?;
        let mapping = Mapping::new(&stream.shared().gate, &stream.shared().memory, bytes)?;
        let (start, extent) = (mapping.start(), mapping.extent());
        let mapping = Arc::new(Mutex::new(mapping));
        let owner = Backing::Owned(Box::new(Arc::clone(&mapping)));
        let mut allocation = Allocation::new(stream, start, extent, owner);
        allocation.growable = true;
        let part = Part::new(allocation, 0);
        Ok(Self { part, max_len, capacity: 0, mapping })
    }

    /// The greatest length that it may have.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// The greatest length that needs no more memory than it has mapped now.
    pub fn capacity(&self) -> usize {
        self.capacity.checked_div(size_of::<T>()).map_or(self.max_len, |len| len.min(self.max_len))
    }

    /// The device address of the first element, which never changes. Work that is given this number
    /// and not the buffer is not ordered with the buffer's other uses.
    pub fn address(&self) -> usize {
        self.part.allocation.place.address()
    }

    /// Sets the length. The elements that remain keep their values, and new ones are zeros.
    ///
    /// Growing does not wait for the zeros. Shrinking gives back every whole page past the new end,
    /// after waiting for the work on it. What stays mapped past the end is less than 2 MiB or an
    /// eighth of the rest, whichever is more.
    ///
    /// # Errors
    /// `InvalidArgument` past [`max_len`](Self::max_len), and `OutOfMemory`. After any error the
    /// buffer is as it was, except that it is shortened even if the driver refuses to unmap.
    #[doc(alias("grow", "shrink", "truncate"))]
    pub fn resize(&mut self, len: usize) -> Result<()> {
        match len.checked_sub(self.part.len) {
            Some(more) => self.grow_by(more, &|stream, new| stream.fill_span(new, &[0])),
            None => self.shrink_to(len),
        }
    }

    /// Adds `more` elements, all of which `write` must set, since new pages hold whatever they held.
    pub(crate) fn grow_by(
        &mut self,
        more: usize,
        write: &dyn Fn(&Stream, SpanMut<'_>) -> Result<()>,
    ) -> Result<()> {
        let old = self.part.span();
        let stream = old.home();
        stream.shared().gate.check()?;
        let Some(len) = self.part.len.checked_add(more).filter(|&len| len <= self.max_len) else {
            let message = format!(
                "a growable buffer of {} elements cannot take {more} more: it was made for at most {}",
                self.part.len, self.max_len,
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        };
        let bytes = size_of_slice::<T>(len)?;
        let mut mapping = self.mapping.lock();
        mapping.grow(&stream.shared().memory, bytes)?;
        let new = Span { offset: old.bytes, bytes: bytes - old.bytes, ..old };
        // SAFETY: the buffer is borrowed mutably, and owns all of its allocation.
        let written = write(stream, unsafe { SpanMut::assume_unique(new) });
        match written {
            Ok(()) => mapping.set_live(bytes),
            // What cannot be given back stays as capacity.
            Err(_) => _ = wait_and_shrink(&mut mapping, old),
        }
        self.capacity = mapping.usable();
        written.map(|()| self.part.len = len)
    }

    fn shrink_to(&mut self, len: usize) -> Result<()> {
        let kept = self.part.span().part(0..len * size_of::<T>());
        kept.home().shared().gate.check()?;
        let mut mapping = self.mapping.lock();
        let unmapped = wait_and_shrink(&mut mapping, kept)?;
        (self.part.len, self.capacity) = (len, mapping.usable());
        unmapped
    }
}

/// Gives back the pages past `kept`, which starts the buffer and is all that will be used from now
/// on. The outer error is the wait's, after which nothing has changed.
fn wait_and_shrink(mapping: &mut Mapping, kept: Span<'_>) -> Result<Result<()>> {
    let unused = mapping.kept_for(kept.bytes)..mapping.usable();
    if !unused.is_empty() {
        kept.allocation.tracker.wait(unused, true)?;
    }
    mapping.set_live(kept.bytes);
    // SAFETY: the work on those pages has finished, and the buffer's borrow lets no more start.
    Ok(unsafe { mapping.shrink(kept.bytes) })
}
