//! Ranges of an allocation: owned and typed, or borrowed and in bytes.

#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, HostAccess, KernelAccess, MemoryType, Result};

use super::Allocation;
use super::handle::Handle;
use crate::backend::{Place, Space};
use crate::stream::Stream;

/// Bytes of an allocation. Whether they may be written is the business of whoever made it.
#[derive(Clone, Copy)]
#[allow(unreachable_pub, missing_debug_implementations, reason = "sealed traits return it")]
pub struct Span<'a> {
    pub(crate) allocation: &'a Arc<Allocation>,
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

impl<'a> Span<'a> {
    #[inline]
    pub(crate) fn place(self) -> Place {
        self.allocation.place.at(self.offset)
    }

    /// Its position in the allocation.
    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }

    /// The bytes at `range`, counted from this span's start.
    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes);
        Self { offset: self.offset + range.start, bytes: range.len(), ..self }
    }

    /// Whether it is pinned host memory, which needs no staging.
    #[inline]
    pub(crate) fn is_on_host(self) -> bool {
        self.allocation.place.space == Space::Pinned
    }

    /// Whether the host can use it as a slice, so that a copy with it counts as the host's access.
    #[inline]
    pub(crate) fn is_the_hosts(self) -> bool {
        self.is_on_host() && !self.allocation.limits.is_configured
    }

    pub(crate) fn is_array(self) -> bool {
        self.allocation.place.space == Space::Array
    }

    pub(crate) fn memory_type(self) -> MemoryType {
        if self.is_on_host() { MemoryType::PageLocked } else { MemoryType::Device }
    }

    /// The stream for work that nobody named one for.
    pub(crate) fn home(self) -> &'a Stream {
        self.allocation.home.or_own()
    }

    /// Fails if the allocation's limits keep the host from reading, or writing, it.
    #[inline]
    pub(crate) fn check_host_access(self, write: bool) -> Result<()> {
        match (self.allocation.limits.host, write) {
            (HostAccess::ReadWrite, _)
            | (HostAccess::WriteOnly, true)
            | (HostAccess::ReadOnly, false) => Ok(()),
            (limit, _) => Err(denied("the host", write, &format!("HostAccess::{limit:?}"))),
        }
    }

    /// Fails if the allocation's limits keep a kernel from reading, or writing, it.
    #[inline]
    pub(crate) fn check_kernel_access(self, write: bool) -> Result<()> {
        match (self.allocation.limits.kernel, write) {
            (KernelAccess::ReadWrite, _)
            | (KernelAccess::WriteOnly, true)
            | (KernelAccess::ReadOnly, false) => Ok(()),
            (limit, _) => Err(denied("a kernel", write, &format!("KernelAccess::{limit:?}"))),
        }
    }

    /// How many values of `U` the span holds, if it is a whole number of aligned ones.
    pub(crate) fn len_as<U>(self) -> Result<usize> {
        let (name, size, align) = (std::any::type_name::<U>(), size_of::<U>(), align_of::<U>());
        // A device block without an address is aligned for any type.
        let place = self.place();
        let base = if self.allocation.home.shared().driver.capabilities.addresses {
            place.handle
        } else {
            place.host
        };
        let message = if size == 0 || !self.bytes.is_multiple_of(size) {
            format!("{} bytes are not a whole number of {name}, whose size is {size}", self.bytes)
        } else if self.bytes > 0 && !(base + place.offset).is_multiple_of(align) {
            format!("the memory does not start at a multiple of {align} bytes, as {name} needs")
        } else {
            return Ok(self.bytes / size);
        };
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }
}

#[cold]
fn denied(who: &str, write: bool, limit: &str) -> Error {
    let verb = if write { "write" } else { "read" };
    Error::new(
        ErrorKind::AccessDenied,
        format!("{who} may not {verb} memory that was made with {limit}"),
    )
}

/// Elements of an allocation that one memory object owns. No two parts overlap.
pub(crate) struct Part<T> {
    pub(crate) allocation: Handle,
    /// In bytes.
    pub(crate) offset: usize,
    pub(crate) len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Part<T> {
    /// The first `len` elements of an allocation that holds at least as many.
    #[inline]
    pub(crate) fn new(allocation: Allocation, len: usize) -> Self {
        Self::shared(Arc::new(allocation), len)
    }

    #[inline]
    pub(super) fn shared(allocation: Arc<Allocation>, len: usize) -> Self {
        Self { allocation: Handle::new(allocation), offset: 0, len, element: PhantomData }
    }

    #[inline]
    pub(crate) fn span(&self) -> Span<'_> {
        Span { allocation: &self.allocation, offset: self.offset, bytes: self.len * size_of::<T>() }
    }

    /// Keeps the elements before `at`, which is at most `len`, and returns the rest.
    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        let len = std::mem::replace(&mut self.len, at) - at;
        let offset = self.offset + at * size_of::<T>();
        Self {
            allocation: Handle::new(Arc::clone(&self.allocation)),
            offset,
            len,
            element: PhantomData,
        }
    }

    pub(crate) fn cast<U>(self) -> Result<Part<U>> {
        let len = self.span().len_as::<U>()?;
        Ok(Part { allocation: self.allocation, offset: self.offset, len, element: PhantomData })
    }
}
