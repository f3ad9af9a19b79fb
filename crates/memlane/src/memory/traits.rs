//! What memory objects have in common. Other crates cannot implement these traits.

#![forbid(unsafe_code)]

use bytemuck::Pod;
use memlane_core::MemoryType;

use crate::backend;
use crate::pool::address_map;

#[allow(unreachable_pub, reason = "supertraits of public traits")]
pub(crate) mod sealed {
    use crate::memory::{Span, SpanMut};

    pub trait Sealed {}

    // Another crate may implement a generic trait for our types, with an element type of its own.
    // So each such trait has a seal that holds for exactly the types and elements that it does.
    pub trait Holds<T> {}
    pub trait Writable {
        #[doc(hidden)]
        fn span_mut(&mut self) -> SpanMut<'_>;
    }
    pub trait Sliced<T> {}

    pub trait Spanned {
        /// All the object's bytes.
        #[doc(hidden)]
        fn span(&self) -> Span<'_>;
    }
}

/// Anything that lives in one of the kinds of memory: every memory object, and slices.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let pinned = PageLockedMemory::<i32>::zeros(&ctx, 12);
/// assert_eq!(pinned[4..].memory_type(), MemoryType::PageLocked);
/// assert_eq!(vec![0; 12].memory_type(), MemoryType::Host);
/// # Ok::<(), memlane::Error>(())
/// ```
pub trait Memory: sealed::Sealed {
    /// The kind of memory that this is. A slice is judged by the address of its first element, and
    /// an empty one is `Host`.
    #[doc(alias = "cudaPointerGetAttributes")]
    fn memory_type(&self) -> MemoryType;
}

impl<T> sealed::Sealed for [T] {}

impl<T> Memory for [T] {
    fn memory_type(&self) -> MemoryType {
        if size_of_val(self) == 0 {
            return MemoryType::Host;
        }
        let address = self.as_ptr().addr();
        address_map::memory_type_at(address)
            .or_else(|| backend::memory_type_at(address))
            .unwrap_or(MemoryType::Host)
    }
}

/// Memory that a stream can read: every memory object and view.
///
/// ```
/// use memlane::prelude::*;
///
/// fn duplicate(stream: &Stream, source: &impl Source<f32>) -> memlane::Result<DeviceBuffer<f32>> {
///     let mut copy = DeviceBuffer::try_zeros(stream, source.len())?;
///     stream.copy(source, &mut copy)?;
///     Ok(copy)
/// }
///
/// let ctx = Context::new()?;
/// let pinned = PageLockedMemory::from_slice(&ctx, &[1.0, 2.0, 3.0])?;
/// assert_eq!(duplicate(ctx.stream(), &pinned.view(1..))?.to_vec()?, [2.0, 3.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
pub trait Source<T: Pod>: Memory + sealed::Spanned + sealed::Holds<T> + Send + Sync {
    /// The number of elements. This never waits.
    fn len(&self) -> usize;

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Memory that a stream can write: every [`Source`] but [`View`](crate::View) and
/// [`ReadOnlyBuffer`](crate::interop::ReadOnlyBuffer).
///
#[doc = refused! {
    "use memlane::prelude::*;"
    ""
    "let ctx = Context::new().unwrap();"
    "let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, 8);"
    => E0277 "ctx.stream().fill(&mut buffer.view(..), 1).unwrap();"
    => but not "ctx.stream().fill(&mut buffer.view_mut(..), 1).unwrap();";
}]
pub trait Target<T: Pod>: Source<T> + sealed::Writable {}

/// Memory that the host can use as a slice.
///
/// Taking a slice waits for the device work that conflicts with it, and no such work can start
/// while the slice lives:
///
#[doc = refused! {
    "use memlane::prelude::*;"
    ""
    "let ctx = Context::new().unwrap();"
    "let mut pinned = PageLockedMemory::<u8>::zeros(&ctx, 8);"
    "let slice = pinned.as_slice();"
    => E0502 "ctx.stream().fill(&mut pinned, 1).unwrap();";
    "assert_eq!(slice[0], 0);"
}]
pub trait Continuous<T>: sealed::Sliced<T> {
    /// Waits for unfinished writes, and gives the elements.
    ///
    /// # Errors
    /// `DeviceLost` if those writes failed, and `Forked` in a forked child.
    fn try_as_slice(&self) -> memlane_core::Result<&[T]>;

    /// Waits for unfinished reads and writes, and gives the elements.
    ///
    /// # Errors
    /// As for [`Self::try_as_slice`].
    fn try_as_mut_slice(&mut self) -> memlane_core::Result<&mut [T]>;

    /// Like [`Self::try_as_slice`].
    ///
    /// # Panics
    /// Where that fails.
    #[track_caller]
    #[inline]
    fn as_slice(&self) -> &[T] {
        super::or_panic(self.try_as_slice())
    }

    /// Like [`Self::try_as_mut_slice`].
    ///
    /// # Panics
    /// Where that fails.
    #[track_caller]
    #[inline]
    fn as_mut_slice(&mut self) -> &mut [T] {
        super::or_panic(self.try_as_mut_slice())
    }
}
