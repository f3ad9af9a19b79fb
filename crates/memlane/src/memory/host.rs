//! The host's access to pinned and managed memory. It waits for the work that conflicts with it.

use std::ptr::{self, NonNull};

use bytemuck::Pod;
use memlane_core::Result;

use super::{Part, Span};

/// The bytes that one thread zeroes or copies at a time.
const SHARE: usize = 1 << 20;

impl Span<'_> {
    /// Waits until the host may read, or write, the span, and returns its first byte.
    ///
    /// The span is pinned or managed memory. The pointer is good while the borrow that the span
    /// came from lasts, and dangles if the span is empty.
    #[inline]
    pub(crate) fn host_ptr(self, write: bool) -> Result<*mut u8> {
        let allocation = self.allocation;
        allocation.home.shared().driver.check_process()?;
        if self.bytes == 0 {
            return Ok(NonNull::dangling().as_ptr());
        }
        if let Some(mirror) = &allocation.mirror {
            return Ok(mirror.for_host(allocation, write)?.at(self.offset).host_ptr());
        }
        allocation.tracker.wait(self.range(), write)?;
        Ok(self.place().host_ptr())
    }

    /// Sets every byte to 0, on all the workers.
    ///
    /// # Safety
    /// The span is pinned memory, and nothing else on the host uses it.
    pub(super) unsafe fn zero_on_host(self) -> Result<()> {
        let start = self.host_ptr(true)?.expose_provenance();
        self.allocation.home.shared().workers.for_each(self.bytes.div_ceil(SHARE), &|index| {
            let (at, first) = (index * SHARE, ptr::with_exposed_provenance_mut::<u8>(start));
            // SAFETY: each index has its own part of the span, and the device has finished with it.
            unsafe { first.add(at).write_bytes(0, SHARE.min(self.bytes - at)) };
        });
        Ok(())
    }
}

/// These are for parts of pinned and managed memory only.
impl<T: Pod> Part<T> {
    #[inline]
    fn host_elements(&self, write: bool) -> Result<*mut [T]> {
        let span = self.span();
        let first = span.host_ptr(write)?.cast::<T>();
        let first = if span.bytes == 0 { NonNull::dangling().as_ptr() } else { first };
        Ok(ptr::slice_from_raw_parts_mut(first, self.len))
    }

    #[inline]
    pub(super) fn host_slice(&self) -> Result<&[T]> {
        // SAFETY: the elements are live, aligned and initialised. Unfinished writes were waited
        // for, and a new one needs a mutable borrow of the part.
        Ok(unsafe { &*self.host_elements(false)? })
    }

    #[inline]
    pub(super) fn host_slice_mut(&mut self) -> Result<&mut [T]> {
        // SAFETY: as above, and all work was waited for, while any new work needs a borrow.
        Ok(unsafe { &mut *self.host_elements(true)? })
    }
}
