//! Ranges of an allocation: a [`Part`] is owned and typed, and a [`Span`] is borrowed and in bytes.
//!
//! Spans carry Rust's borrows past the point where types are erased. Work that reads takes a `Span`, and
//! work that writes takes a [`SpanMut`], so a copy, a fill or an upload is a safe function.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, HostAccess, KernelAccess, MemoryType, Result};

use super::Allocation;
use super::handle::Handle;
use crate::backend::{Place, Space};
use crate::context::Stream;

/// Bytes of an allocation, borrowed so that no work can start to write them.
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

    /// The stream for calls that take none, such as `to_vec`.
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
        let base = if self.allocation.home.shared().gate.capabilities.pointers {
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

/// Bytes of an allocation, borrowed so that no other work can start on them, and no slice shows them.
#[allow(unreachable_pub, missing_debug_implementations, reason = "sealed traits return it")]
pub struct SpanMut<'a>(pub(super) Span<'a>);

impl<'a> SpanMut<'a> {
    /// # Safety
    /// While the result is in use, nothing else reaches the span's bytes.
    #[inline]
    pub(crate) unsafe fn assume_unique(span: Span<'a>) -> Self {
        Self(span)
    }

    /// Gives up the right to write.
    #[inline]
    pub(crate) fn into_span(self) -> Span<'a> {
        self.0
    }

    #[inline]
    pub(crate) fn as_span(&self) -> Span<'_> {
        self.0
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.bytes
    }

    #[inline]
    pub(crate) fn reborrow(&mut self) -> SpanMut<'_> {
        SpanMut(self.0)
    }

    /// The bytes at `range`, counted from this span's start.
    #[inline]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        Self(self.0.part(range))
    }

    pub(crate) fn split_at(self, mid: usize) -> (Self, Self) {
        (Self(self.0.part(0..mid)), Self(self.0.part(mid..self.0.bytes)))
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

    #[inline]
    pub(crate) fn span_mut(&mut self) -> SpanMut<'_> {
        SpanMut(self.span())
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
        Ok(self.retyped(len))
    }

    /// The same bytes as `len` values of `U`, which [`Span::len_as`] has counted.
    pub(super) fn retyped<U>(self, len: usize) -> Part<U> {
        Part { allocation: self.allocation, offset: self.offset, len, element: PhantomData }
    }
}
