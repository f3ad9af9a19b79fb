//! Copies and fills of whole memory objects, within a context or between any two.

use std::ops::Range;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::check_lengths;
use crate::staging::Grain;

use crate::backend::{Call, Op};
use crate::context::Stream;
use crate::memory::{Source, Span, SpanMut, Target};

/// Who can move bytes between two spans.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// The stream's queue.
    Queue,
    /// Only the host: both are pinned memory, and the backend has no `queued_host_ops`.
    Host,
}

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
        // SAFETY: the op covers just the two spans. The target is ours alone, so they are apart.
        unsafe { self.run_op(&[source.read(), target.write()], &op) }?;
        self.shared().count_moved(source.is_on_host(), target.is_on_host(), source.bytes);
        Ok(())
    }

    fn copy_through_host(&self, source: Span<'_>, target: SpanMut<'_>) -> Result<()> {
        self.reaching(source)?;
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

    #[inline]
    fn is_in_domain_of(&self, span: Span<'_>) -> bool {
        let (own, other) = (self.shared(), span.allocation.home.shared());
        // An array has no address by which another card could reach it.
        own.gate.capabilities.domain == other.gate.capabilities.domain
            && (!span.is_array() || own.device == other.device)
    }

    /// Checks that this stream may copy between two spans with no staging, and prepares for it.
    #[inline]
    pub(crate) fn route(&self, source: Span<'_>, target: Span<'_>) -> Result<Route> {
        let gate = &self.shared().gate;
        gate.check()?;
        for span in [source, target] {
            if !self.shares_context_with(&span.allocation.home) {
                self.connect(span)?;
            }
        }
        if source.is_the_hosts() || target.is_the_hosts() {
            source.check_host_access(false)?;
            target.check_host_access(true)?;
        }
        let on_host =
            source.is_on_host() && target.is_on_host() && !gate.capabilities.queued_host_ops;
        Ok(if on_host { Route::Host } else { Route::Queue })
    }

    #[cold]
    fn connect(&self, span: Span<'_>) -> Result<()> {
        let (own, other) = (self.shared(), span.allocation.home.shared());
        other.gate.check()?;
        if !self.is_in_domain_of(span) {
            let message = format!(
                "a stream on {} cannot reach memory on {}; only `copy` passes between them",
                own.device, other.device,
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        own.gate.call(Call::Query, |backend| backend.connect(other.gate.backend()))
    }
}
