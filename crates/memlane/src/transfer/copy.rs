//! Copies and fills of whole memory objects, within a context or between any two.

use std::ops::Range;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::check_lengths;
use super::plan::Grain;
use super::staged::Host;
use crate::backend::{Call, Op};
use crate::memory::{Source, Span, Target};
use crate::stream::Stream;

/// Who can move bytes between two spans.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// The stream's queue.
    Queue,
    /// Only the host: both are pinned memory, on a backend without addresses.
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
        // SAFETY: the target is borrowed mutably, so the source is apart from it.
        unsafe { self.copy_span(source.span(), target.span()) }
    }

    /// Sets every element to `value`, and returns without waiting.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaMemset", alias = "cudaMemsetAsync", alias = "clEnqueueFillBuffer")]
    pub fn fill<T: Pod>(&self, target: &mut impl Target<T>, value: T) -> Result<()> {
        let span = target.span();
        // SAFETY: the target is borrowed mutably, and the stream is of its context.
        unsafe { self.reaching(span)?.fill_span(span, bytemuck::bytes_of(&value)) }
    }

    /// # Safety
    /// The spans are equally long and apart, and the target is borrowed mutably.
    pub(crate) unsafe fn copy_span(&self, source: Span<'_>, target: Span<'_>) -> Result<()> {
        // SAFETY: the caller's promise, which covers each way of copying.
        unsafe {
            if !(self.is_in_domain_of(source) && self.is_in_domain_of(target)) {
                let stream = self.reaching(target)?;
                return match stream.is_in_domain_of(source) {
                    true => stream.copy_span(source, target),
                    false => self.copy_through_host(source, target),
                };
            }
            let route = self.route(source, target)?;
            if source.bytes == 0 {
                return Ok(());
            }
            if route == Route::Host {
                return self.copy_through_host(source, target);
            }
            let op =
                Op::Copy { source: source.place(), target: target.place(), bytes: source.bytes };
            self.run_op(&[source.read(), target.write()], &op)?;
        }
        self.shared().count_moved(source.is_on_host(), target.is_on_host(), source.bytes);
        Ok(())
    }

    /// # Safety
    /// As for [`Self::copy_span`].
    unsafe fn copy_through_host(&self, source: Span<'_>, target: Span<'_>) -> Result<()> {
        self.reaching(source)?;
        source.check_host_access(false)?;
        target.check_host_access(true)?;
        // SAFETY: the caller's promise. `host_ptr` waits for the work that conflicts, and each
        // piece has its own part of the target.
        unsafe {
            if source.is_on_host() {
                self.upload_bytes(
                    std::slice::from_raw_parts(source.host_ptr(false)?, source.bytes),
                    target,
                )
            } else if target.is_on_host() {
                self.download_bytes(source, target.host_ptr(true)?)
            } else {
                let consume = |range: Range<usize>, piece: &[u8]| {
                    self.upload_bytes(piece, target.part(range))
                };
                self.exchange(source, Grain::Coarse { address: 0 }, Host::Consumes(&consume))
            }
        }
    }

    #[inline]
    fn is_in_domain_of(&self, span: Span<'_>) -> bool {
        let (own, other) = (self.shared(), span.allocation.home.shared());
        // An array has no address by which another card could reach it.
        own.driver.capabilities.domain == other.driver.capabilities.domain
            && (!span.is_array() || own.device == other.device)
    }

    /// Checks that this stream may copy between two spans with no staging, and prepares for it.
    #[inline]
    pub(crate) fn route(&self, source: Span<'_>, target: Span<'_>) -> Result<Route> {
        let driver = &self.shared().driver;
        driver.check()?;
        for span in [source, target] {
            if !self.shares_context_with(&span.allocation.home) {
                self.connect(span)?;
            }
        }
        if source.is_the_hosts() || target.is_the_hosts() {
            source.check_host_access(false)?;
            target.check_host_access(true)?;
        }
        let on_host = source.is_on_host() && target.is_on_host() && !driver.capabilities.addresses;
        Ok(if on_host { Route::Host } else { Route::Queue })
    }

    #[cold]
    fn connect(&self, span: Span<'_>) -> Result<()> {
        let (own, other) = (self.shared(), span.allocation.home.shared());
        other.driver.check()?;
        if !self.is_in_domain_of(span) {
            let message = format!(
                "a stream on {} cannot reach memory on {}; only `copy` passes between them",
                own.device, other.device,
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        own.driver.call(Call::Query, |backend| backend.connect(other.driver.backend()))
    }
}
