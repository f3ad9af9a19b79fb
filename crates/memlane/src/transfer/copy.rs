//! Copies and fills of whole memory objects, within a context or between any two.

use std::ops::Range;

use bytemuck::Pod;
use memlane_core::Result;

use super::check_lengths;
use super::route::Route;
use crate::staging::Grain;

use crate::backend::Op;
use crate::context::{Activity, Stream};
use crate::memory::{Source, Span, SpanMut, Target, tickets};

impl Stream {
    /// Copies between any two memory objects, and returns without waiting.
    ///
    /// They may belong to other contexts. Between CUDA cards the copy is direct where the cards
    /// allow. Between backends it passes through the host, and returns once the source has been
    /// read. On OpenCL the host also copies from pinned memory to pinned memory itself.
    ///
    /// ```
    /// # use memlane::prelude::*;
    /// # let ctx = Context::new()?;
    /// let pinned = PageLockedMemory::from_slice(&ctx, &[1, 2, 3])?;
    /// let mut buffer = DeviceBuffer::<i32>::zeros(&ctx, 3);
    /// ctx.stream().copy(&pinned, &mut buffer)?;
    /// assert_eq!(buffer.to_vec()?, [1, 2, 3]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// `LengthMismatch` or `AccessDenied`, before anything moves.
    #[doc(
        alias = "cudaMemcpy",
        alias = "cudaMemcpyAsync",
        alias = "cudaMemcpyPeer",
        alias = "memcpy_dtod"
    )]
    pub fn copy<T: Pod>(&self, source: &impl Source<T>, target: &mut impl Target<T>) -> Result<()> {
        check_lengths(source.len(), target.len())?;
        self.copy_span(source.span(), target.span_mut())
    }

    /// Sets every element to `value`, and returns without waiting.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaMemset", alias = "cudaMemsetAsync", alias = "clEnqueueFillBuffer")]
    pub fn fill<T: Pod>(&self, target: &mut impl Target<T>, value: T) -> Result<()> {
        self.fill_span(target.span_mut(), bytemuck::bytes_of(&value))
    }

    /// Copies between two spans, which are equally long.
    pub(crate) fn copy_span(&self, source: Span<'_>, target: SpanMut<'_>) -> Result<()> {
        assert_eq!(source.bytes, target.len());
        if !(self.is_in_domain_of(source) && self.is_in_domain_of(target.as_span())) {
            let stream = self.reaching_mut(&target)?;
            return match stream.is_in_domain_of(source) {
                true => stream.copy_span(source, target),
                false => self.copy_through_host(source, target),
            };
        }
        let route = self.route(source, target.as_span())?;
        if source.bytes == 0 {
            return Ok(());
        }
        if route == Route::Host {
            return self.copy_through_host(source, target);
        }
        let target = target.into_span();
        let op = Op::Copy { source: source.place(), target: target.place(), bytes: source.bytes };
        // SAFETY: the op covers just the two spans, on which it is ordered. The target is ours alone,
        // so they are apart.
        self.run_copies(route, [source, target], &mut |queue| unsafe { queue.enqueue(&op) })?;
        self.shared().count_moved(source.is_on_host(), target.is_on_host(), source.bytes);
        Ok(())
    }

    fn copy_through_host(&self, source: Span<'_>, target: SpanMut<'_>) -> Result<()> {
        self.reaching(source)?;
        let _tickets = tickets([source.read(), target.as_span().write()], Activity::Call)?;
        source.check_host_access(false)?;
        target.as_span().check_host_access(true)?;
        if source.is_on_host() {
            return self.upload_bytes(source.host_bytes()?, target);
        }
        if target.as_span().is_on_host() {
            return self.download_bytes(source, target.into_host_bytes()?);
        }
        let target = target.into_span();
        self.consume(source, Grain::Coarse { address: 0 }, &|range: Range<usize>, chunk: &[u8]| {
            // SAFETY: the target is ours alone, and each chunk has its own part of it.
            self.upload_bytes(chunk, unsafe { SpanMut::assume_unique(target.part(range)) })
        })
    }
}
