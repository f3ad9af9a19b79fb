//! Device and pinned blocks. Both have their storage by the time they are handed out, so a lack of
//! memory is an error of the allocation and not of some later command.

use std::ptr;

use memlane_core::opencl::{Buffer, MapAccess};
use memlane_core::{MemFlags, Result};

use super::Session;
use crate::backend::{Place, Space};
use crate::os::PAGE;

/// The memory object of a device block.
#[inline]
pub(crate) fn buffer(place: Place) -> Buffer {
    Buffer::from_raw(ptr::with_exposed_provenance_mut(place.handle))
}

pub(super) fn block(buffer: Buffer) -> Place {
    Place { space: Space::Device, handle: buffer.as_raw().expose_provenance(), host: 0, offset: 0 }
}

/// What a pinned block's handle points at. No command names the buffer while it is mapped: copies
/// take its host address, which the driver knows to be pinned.
struct Mapping {
    buffer: Buffer,
    start: *mut u8,
}

impl Session {
    pub(super) fn allocate_device(&self, bytes: usize) -> Result<Place> {
        // SAFETY: the context is live, the flags take no host memory, and the buffer is new.
        unsafe {
            let buffer =
                Buffer::create(self.context, MemFlags::READ_WRITE, bytes, ptr::null_mut())?;
            self.commit(buffer).map(|()| block(buffer))
        }
    }

    /// Makes a lazy driver allocate, by a first write. Migrating the buffer would too, but NVIDIA's
    /// driver crashes on that while other threads use the context.
    ///
    /// # Safety
    /// The buffer is new, and holds no data. It is released if this fails.
    pub(super) unsafe fn commit(&self, buffer: Buffer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.run_chore(|queue| queue.fill(buffer, 0, 1, &[0]))
                .inspect_err(|_| drop(buffer.release()))
        }
    }

    /// The block starts on a page, as direct file reads need. A mapping may not, so it has one more.
    pub(super) fn allocate_pinned(&self, bytes: usize) -> Result<Place> {
        let flags = MemFlags::READ_WRITE | MemFlags::ALLOC_HOST_PTR;
        let padded = bytes.saturating_add(PAGE);
        let mut start = ptr::null_mut();
        // SAFETY: the context is live, the flags take no host memory, and the buffer is new.
        let buffer = unsafe {
            let buffer = Buffer::create(self.context, flags, padded, ptr::null_mut())?;
            self.run_chore(|queue| {
                let (host, event) = queue.map(buffer, 0, padded, MapAccess::ReadWrite)?;
                start = host;
                Ok(event)
            })
            .inspect_err(|_| drop(buffer.release()))?;
            buffer
        };
        Ok(Place {
            space: Space::Pinned,
            handle: Box::into_raw(Box::new(Mapping { buffer, start })).expose_provenance(),
            host: start.expose_provenance().next_multiple_of(PAGE),
            offset: 0,
        })
    }

    /// # Safety
    /// [`Self::allocate_pinned`] made the block, and nothing uses it any more.
    pub(super) unsafe fn free_pinned(&self, block: Place) -> Result<()> {
        // SAFETY: the handle is a leaked box of this type, which owns the buffer and its mapping.
        unsafe {
            let Mapping { buffer, start } =
                *Box::from_raw(ptr::with_exposed_provenance_mut(block.handle));
            let unmapped = self.run_chore(|queue| queue.unmap(buffer, start));
            unmapped.and(buffer.release())
        }
    }
}
