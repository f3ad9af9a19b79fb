//! Borrowed ranges of linear memory. A view holds no state, so forgetting one changes nothing.

#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;
use memlane_core::Result;

use super::linear::{source, target};
use super::{Source, Span, SpanMut, Target};

/// A range of a memory object that streams may read.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let buffer = DeviceBuffer::from_slice(&ctx, &[10, 11, 12, 13])?;
/// assert_eq!(buffer.view(1..3).to_vec()?, [11, 12]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// It cannot outlive its memory:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let buffer = DeviceBuffer::<u8>::zeros(&ctx, 8);"
    "let view = buffer.view(..);"
    => E0505 "drop(buffer);";
    "view.to_vec().unwrap();"
}]
#[derive(Clone, Copy)]
#[must_use = "a view does nothing until a stream is given it"]
pub struct View<'a, T> {
    span: Span<'a>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

/// A range of a memory object that streams may read and write.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let other = ctx.create_stream()?;
/// let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, 4);
/// let (mut low, mut high) = buffer.split_at_mut(1);
/// ctx.stream().fill(&mut low, 1)?;
/// other.fill(&mut high, 2)?;
/// assert_eq!(buffer.to_vec()?, [1, 2, 2, 2]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// Nothing else can use its memory meanwhile, so a copy's two sides never overlap:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, 8);"
    => E0502 "ctx.stream().copy(&buffer.view(0..4), &mut buffer.view_mut(2..6)).unwrap();"
    => but not "ctx.stream().copy(&buffer.view(0..4), &mut DeviceBuffer::zeros(&ctx, 4)).unwrap();";
}]
#[must_use = "a view does nothing until a stream is given it"]
pub struct ViewMut<'a, T>(Elements<'a, T>);

struct Elements<'a, T> {
    span: SpanMut<'a>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

source!(View<'_, T>, |view| view.span, view.len);
source!(ViewMut<'_, T>, |view| view.0.span.as_span(), view.0.len);
target!(ViewMut<'_, T>, |view| view.0.span.reborrow());

impl<'a, T: Pod> View<'a, T> {
    /// `span` holds just `len` aligned elements.
    pub(crate) fn new(span: Span<'a>, len: usize) -> Self {
        Self { span, len, element: PhantomData }
    }

    /// Its bytes, for as long as the memory is borrowed.
    #[cfg(feature = "safetensors")]
    pub(crate) fn into_span(self) -> Span<'a> {
        self.span
    }

    #[inline]
    pub(crate) fn of(source: &'a (impl Source<T> + ?Sized)) -> Self {
        Self { span: source.span(), len: source.len(), element: PhantomData }
    }

    /// Narrows the view to `range`.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    #[track_caller]
    #[inline]
    pub fn view(&self, range: impl RangeBounds<usize>) -> Self {
        let range = resolve(range.start_bound().cloned(), range.end_bound().cloned(), self.len);
        let span = self.span.part(range.start * size_of::<T>()..range.end * size_of::<T>());
        Self { span, len: range.len(), element: PhantomData }
    }

    /// Cuts the view into views of `chunk_len` elements each; the last may be shorter.
    ///
    /// # Panics
    /// If `chunk_len` is 0.
    #[track_caller]
    pub fn chunk_views(&self, chunk_len: usize) -> Vec<Self> {
        assert!(chunk_len > 0, "the chunk length must not be 0");
        let chunk = |start: usize| self.view(start..start + chunk_len.min(self.len - start));
        (0..self.len).step_by(chunk_len).map(chunk).collect()
    }

    /// Views the same bytes as elements of another type.
    ///
    /// # Errors
    /// `InvalidArgument` unless the bytes are a whole number of `U`, and aligned for it.
    pub fn cast<U: Pod>(self) -> Result<View<'a, U>> {
        Ok(View { span: self.span, len: self.span.len_as::<U>()?, element: PhantomData })
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    #[inline]
    fn new(span: SpanMut<'a>, len: usize) -> Self {
        Self(Elements { span, len, element: PhantomData })
    }

    #[inline]
    pub(super) fn of(target: &'a mut impl Target<T>) -> Self {
        let len = target.len();
        Self::new(target.span_mut(), len)
    }

    #[track_caller]
    #[inline]
    pub(super) fn narrow(self, range: impl RangeBounds<usize>) -> Self {
        let range = resolve(range.start_bound().cloned(), range.end_bound().cloned(), self.0.len);
        Self::new(
            self.0.span.part(range.start * size_of::<T>()..range.end * size_of::<T>()),
            range.len(),
        )
    }

    /// Like `split_at_mut`, but gives up the view, so the two parts last as long as its borrow. That
    /// lets a loop cut many buffers into parts of any lengths, and collect those.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let mut fused = DeviceBuffer::<f32>::zeros(&ctx, 6);
    /// let (q, rest) = fused.view_mut(..).into_split_at(4);
    /// let (k, v) = rest.into_split_at(1);
    /// assert_eq!([q.len(), k.len(), v.len()], [4, 1, 1]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `mid` is past the end.
    #[track_caller]
    pub fn into_split_at(self, mid: usize) -> (Self, Self) {
        resolve(Bound::Unbounded, Bound::Excluded(mid), self.0.len);
        let (low, high) = self.0.span.split_at(mid * size_of::<T>());
        (Self::new(low, mid), Self::new(high, self.0.len - mid))
    }

    #[track_caller]
    pub(super) fn into_chunks(mut self, chunk_len: usize) -> Vec<Self> {
        assert!(chunk_len > 0, "the chunk length must not be 0");
        let mut chunks = Vec::with_capacity(self.0.len.div_ceil(chunk_len));
        while self.0.len > 0 {
            let chunk;
            let len = chunk_len.min(self.0.len);
            (chunk, self) = self.into_split_at(len);
            chunks.push(chunk);
        }
        chunks
    }

    /// Views the same bytes as elements of another type.
    ///
    /// # Errors
    /// `InvalidArgument` unless the bytes are a whole number of `U`, and aligned for it.
    pub fn cast<U: Pod>(self) -> Result<ViewMut<'a, U>> {
        let len = self.0.span.as_span().len_as::<U>()?;
        Ok(ViewMut::new(self.0.span, len))
    }
}

#[track_caller]
#[inline]
fn resolve(start: Bound<usize>, end: Bound<usize>, len: usize) -> Range<usize> {
    // A slice of no bytes has the same bounds checks and messages as any other.
    let units: &[()] = &[(); usize::MAX];
    let units = &units[..len];
    let end_index = units[(Bound::Unbounded, end)].len();
    end_index - units[(start, end)].len()..end_index
}
