//! The host's access to pinned and managed memory. It waits for the work that conflicts with it.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::Pod;
use memlane_core::Result;

use super::{Part, Span, SpanMut};

/// The bytes that one thread zeroes at a time.
const CHUNK: usize = 1 << 20;

impl<'a> Span<'a> {
    /// Waits until the host may read, or write, the span, and returns its first byte.
    ///
    /// The span is pinned or managed memory. The pointer is good while the borrow that the span
    /// came from lasts, and dangles if the span is empty.
    #[inline]
    pub(crate) fn host_ptr(self, write: bool) -> Result<*mut u8> {
        let allocation = self.allocation;
        allocation.home.shared().gate.check_process()?;
        if self.bytes == 0 {
            return Ok(NonNull::dangling().as_ptr());
        }
        if let Some(mirror) = &allocation.mirror {
            return Ok(mirror.for_host(allocation, write)?.at(self.offset).host_ptr());
        }
        allocation.tracker.wait(self.range(), write)?;
        Ok(self.place().host_ptr())
    }

    /// Waits for the writes to the span, which is pinned or managed memory, and gives its bytes.
    pub(crate) fn host_bytes(self) -> Result<&'a [u8]> {
        // SAFETY: the bytes are live, earlier writes have finished, and the borrow lets none start.
        Ok(unsafe { std::slice::from_raw_parts(self.host_ptr(false)?, self.bytes) })
    }
}

impl<'a> SpanMut<'a> {
    /// Waits for all work on the span, which is pinned or managed memory, and gives its bytes.
    pub(crate) fn into_host_bytes(self) -> Result<&'a mut [u8]> {
        let span = self.into_span();
        // SAFETY: the bytes are live and ours alone, and the device has finished with them.
        Ok(unsafe { std::slice::from_raw_parts_mut(span.host_ptr(true)?, span.bytes) })
    }

    /// Sets every byte of pinned memory to 0, on several threads.
    pub(super) fn zero_on_host(self) -> Result<()> {
        let threads = Arc::clone(&self.as_span().allocation.home.shared().thread_pool);
        threads
            .for_each_chunk(self.into_host_bytes()?.chunks_mut(CHUNK), &|_, chunk| chunk.fill(0));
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
