//! Where bytes are: a block and an offset, since an OpenCL buffer is no pointer.

#![forbid(unsafe_code)]

/// The kind of memory that a block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    /// Only the device reaches it.
    Device,
    /// One address for host and device; the driver moves the pages.
    Managed,
    /// Host memory that the device copies from and to directly.
    Pinned,
    /// Laid out for sampling. It has no address on any backend.
    Array,
}

/// A byte in a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) space: Space,
    /// The block as the device knows it: its address, or an OpenCL memory object.
    pub(crate) handle: usize,
    /// The block's host address, or 0 if the host cannot reach it.
    pub(crate) host: usize,
    pub(crate) offset: usize,
}

impl Place {
    /// The place of an allocation of no bytes. No op is ever given it.
    #[inline]
    pub(crate) const fn nowhere(space: Space) -> Self {
        Self { space, handle: 0, host: 0, offset: 0 }
    }

    /// The place `bytes` further on.
    #[inline]
    pub(crate) fn at(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// The device address, on a backend that has addresses.
    #[inline]
    pub(crate) fn address(self) -> usize {
        self.handle + self.offset
    }

    /// The host address of managed or pinned memory.
    #[inline]
    pub(crate) fn host_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.host + self.offset)
    }
}
