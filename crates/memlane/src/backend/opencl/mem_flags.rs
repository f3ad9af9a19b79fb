//! Buffers with exactly the flags of a [`MemConfig`].
//!
//! A driver may keep its own copy of a `USE_HOST_PTR` buffer, and brings the host's up to date only
//! for a mapping. So such a block carries its host address, and every op that may write it ends by
//! mapping and unmapping the range. The host's memory is then current whenever the op has finished,
//! even if the buffer is never dropped.

use std::ptr;

use memlane_core::opencl::{Buffer, MapAccess};
use memlane_core::{HostAccess, MemConfig, MemFlags, MemLocation, Result};

use super::{Commands, OpenCl, blocks, buffer};
use crate::backend::ext::BufferFlags;
use crate::backend::{Argument, Extent, Op, Place, Space};

impl BufferFlags for OpenCl {
    unsafe fn allocate_configured(
        &self,
        config: MemConfig,
        bytes: usize,
        host: usize,
    ) -> Result<Place> {
        let data = ptr::with_exposed_provenance_mut(host);
        // SAFETY: the context is live, and the caller vouches for the host memory.
        let made = unsafe { Buffer::create(self.session.context, config.into(), bytes, data) }?;
        if host == 0 {
            // SAFETY: the buffer is new, and was given no data.
            unsafe { self.session.commit(made) }?;
        }
        let is_read_in_place = config.location == MemLocation::KeepInPlace
            && matches!(config.host_access, HostAccess::ReadWrite | HostAccess::ReadOnly);
        Ok(Place { host: if is_read_in_place { host } else { 0 }, ..blocks::block(made) })
    }

    unsafe fn flags_of(&self, block: Place) -> Result<MemFlags> {
        // SAFETY: the caller's promise.
        unsafe { buffer(block).flags() }
    }
}

impl Commands {
    /// Follows `op` with whatever brings the host's memory up to date.
    #[inline]
    pub(super) unsafe fn publish(self, op: &Op<'_>) -> Result<()> {
        // SAFETY: the caller's promise; each range is one that the op uses.
        unsafe {
            match *op {
                Op::Copy { target, bytes, .. } | Op::Fill { target, bytes, .. } => {
                    self.publish_range(target, bytes)
                }
                Op::CopyRegion { target, extent: [width, rows, planes], .. } => {
                    let span = (planes - 1) * target.plane + (rows - 1) * target.row + width;
                    self.publish_range(target.start, span)
                }
                Op::Launch { arguments, .. } => {
                    arguments.iter().try_for_each(|argument| match *argument {
                        Argument::Buffer(Extent { start, bytes }) => {
                            self.publish_range(start, bytes)
                        }
                        _ => Ok(()),
                    })
                }
                Op::CopyTable { .. } | Op::Codec { .. } => Ok(()),
            }
        }
    }

    #[inline]
    unsafe fn publish_range(self, start: Place, bytes: usize) -> Result<()> {
        if start.space != Space::Device || start.host == 0 || bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise, and the queue runs the two commands in order.
        unsafe {
            let (host, mapped) = self.0.map(buffer(start), start.offset, bytes, MapAccess::Read)?;
            let unmapped = self.0.unmap(buffer(start), host).and_then(|event| event.release());
            unmapped.and(mapped.release())
        }
    }
}
