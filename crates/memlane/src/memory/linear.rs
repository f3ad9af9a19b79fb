//! The methods and trait impls that every linear kind of memory has.

/// Makes a type a `Source`, given expressions for its span and its length.
macro_rules! source {
    ($name:ident<$($life:lifetime,)? T>, |$this:ident| $span:expr, $len:expr) => {
        impl<T: bytemuck::Pod> $name<$($life,)? T> {
            /// The number of elements. This never waits.
            #[inline]
            pub fn len(&self) -> usize {
                let $this = self;
                $len
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// The device of the context that this memory belongs to.
            pub fn device(&self) -> &$crate::context::Device {
                &$crate::memory::sealed::Spanned::span(self).home().shared().device
            }

            /// The stream that it was made on, or the context's own if that was another library's.
            /// Calls that take no stream, such as `to_vec`, use it. Once the stream itself has been
            /// dropped, each call on this one also makes and ends a queue of the driver's.
            pub fn stream(&self) -> &$crate::context::Stream {
                $crate::memory::sealed::Spanned::span(self).home()
            }
        }

        impl<T: bytemuck::Pod> $crate::memory::sealed::Sealed for $name<$($life,)? T> {}

        impl<T: bytemuck::Pod> $crate::memory::sealed::Spanned for $name<$($life,)? T> {
            #[inline]
            fn span(&self) -> $crate::memory::Span<'_> {
                let $this = self;
                $span
            }
        }

        impl<T: bytemuck::Pod> $crate::memory::Memory for $name<$($life,)? T> {
            fn memory_type(&self) -> memlane_core::MemoryType {
                $crate::memory::sealed::Spanned::span(self).memory_type()
            }
        }

        impl<T: bytemuck::Pod> $crate::memory::sealed::Holds<T> for $name<$($life,)? T> {}

        impl<T: bytemuck::Pod> $crate::memory::Source<T> for $name<$($life,)? T> {
            #[inline]
            fn len(&self) -> usize {
                Self::len(self)
            }
        }

        /// Shows no element, so it never waits.
        impl<T: bytemuck::Pod> std::fmt::Debug for $name<$($life,)? T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let span = $crate::memory::sealed::Spanned::span(self);
                f.debug_struct(&format!("{}<{}>", stringify!($name), std::any::type_name::<T>()))
                    .field("len", &self.len())
                    .field("device", &format_args!("{}", span.allocation.home.shared().device))
                    .finish()
            }
        }
    };
}

/// Makes a `Source` a `Target` with views, given an expression for its mutable span.
macro_rules! target {
    ($name:ident<$($life:lifetime,)? T>, |$this:ident| $span:expr) => {
        impl<T: bytemuck::Pod> $crate::memory::sealed::Writable for $name<$($life,)? T> {
            #[inline]
            fn span_mut(&mut self) -> $crate::memory::SpanMut<'_> {
                let $this = self;
                $span
            }
        }

        impl<T: bytemuck::Pod> $crate::memory::Target<T> for $name<$($life,)? T> {}

        impl<T: bytemuck::Pod> $name<$($life,)? T> {
            /// Borrows the elements in `range`, for a stream to read.
            ///
            /// # Panics
            /// If the range is out of bounds, as for a slice.
            #[track_caller]
            #[inline]
            pub fn view(&self, range: impl std::ops::RangeBounds<usize>) -> $crate::memory::View<'_, T> {
                $crate::memory::View::of(self).view(range)
            }

            /// Borrows the elements in `range`, for a stream to read or write.
            ///
            /// # Panics
            /// If the range is out of bounds, as for a slice.
            #[track_caller]
            #[inline]
            pub fn view_mut(&mut self, range: impl std::ops::RangeBounds<usize>) -> $crate::memory::ViewMut<'_, T> {
                $crate::memory::ViewMut::of(self).narrow(range)
            }

            /// Borrows the elements before `mid` and the rest, so that two streams can write them
            /// at once.
            ///
            /// # Panics
            /// If `mid` is past the end.
            #[track_caller]
            pub fn split_at_mut(&mut self, mid: usize) -> ($crate::memory::ViewMut<'_, T>, $crate::memory::ViewMut<'_, T>) {
                $crate::memory::ViewMut::of(self).into_split_at(mid)
            }

            /// Borrows the elements as views of `chunk_len` each; the last may be shorter.
            ///
            /// # Panics
            /// If `chunk_len` is 0.
            #[track_caller]
            pub fn chunk_views(&self, chunk_len: usize) -> Vec<$crate::memory::View<'_, T>> {
                self.view(..).chunk_views(chunk_len)
            }

            /// Like [`Self::chunk_views`], for streams to read or write.
            ///
            /// # Panics
            /// If `chunk_len` is 0.
            #[track_caller]
            pub fn chunk_views_mut(&mut self, chunk_len: usize) -> Vec<$crate::memory::ViewMut<'_, T>> {
                $crate::memory::ViewMut::of(self).into_chunks(chunk_len)
            }
        }
    };
}

/// Makes a type whose `part` the host can reach `Continuous`, and lets it deref to a slice.
macro_rules! continuous {
    ($name:ident<$($life:lifetime,)? T>) => {
        impl<T: bytemuck::Pod> $crate::memory::sealed::Sliced<T> for $name<$($life,)? T> {}

        impl<T: bytemuck::Pod> $crate::memory::Continuous<T> for $name<$($life,)? T> {
            #[inline]
            fn try_as_slice(&self) -> memlane_core::Result<&[T]> {
                self.part.host_slice()
            }

            #[inline]
            fn try_as_mut_slice(&mut self) -> memlane_core::Result<&mut [T]> {
                self.part.host_slice_mut()
            }
        }

        /// Waits, and may panic, as [`as_slice`](crate::Continuous::as_slice) does.
        impl<T: bytemuck::Pod> std::ops::Deref for $name<$($life,)? T> {
            type Target = [T];

            #[track_caller]
            #[inline]
            fn deref(&self) -> &[T] {
                $crate::memory::Continuous::as_slice(self)
            }
        }

        /// Waits, and may panic, as [`as_mut_slice`](crate::Continuous::as_mut_slice) does.
        impl<T: bytemuck::Pod> std::ops::DerefMut for $name<$($life,)? T> {
            #[track_caller]
            #[inline]
            fn deref_mut(&mut self) -> &mut [T] {
                $crate::memory::Continuous::as_mut_slice(self)
            }
        }

        /// Waits, and may panic, as [`as_slice`](crate::Continuous::as_slice) does.
        impl<T: bytemuck::Pod> AsRef<[T]> for $name<$($life,)? T> {
            #[track_caller]
            fn as_ref(&self) -> &[T] {
                self
            }
        }

        /// Waits, and may panic, as [`as_mut_slice`](crate::Continuous::as_mut_slice) does.
        impl<T: bytemuck::Pod> AsMut<[T]> for $name<$($life,)? T> {
            #[track_caller]
            fn as_mut(&mut self) -> &mut [T] {
                self
            }
        }
    };
}

pub(crate) use source;
pub(super) use {continuous, target};
