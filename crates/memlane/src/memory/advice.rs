//! Advice and prefetch for [`DeviceMemory`]. A hint that a backend has no use for is accepted, so
//! that one program runs everywhere.
//!
//! They take the whole object and a range, never a view: a mirror is refreshed whole, which must
//! not happen while another view of it is being written.

use std::ops::RangeBounds;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Location, MemoryAdvise, RangeAdvice, Result};

use super::sealed::Spanned;
use super::{DeviceMemory, Span};
use crate::backend::ext::Hints;
use crate::backend::{Call, Space};
use crate::context::Device;
use crate::context::Stream;

impl Device {
    /// This device as a place for its own backend's [`DeviceMemory`] to be advised about, or
    /// prefetched to. The host is [`Location::Host`].
    pub fn location(&self) -> Location {
        Location::Device(self.index() as u32)
    }
}

impl<T: Pod> DeviceMemory<T> {
    /// Tells the driver how the elements in `range` will be used. It changes speed, never contents,
    /// takes effect at once, and covers every page that the range touches.
    ///
    /// Only CUDA with concurrent managed access takes advice. Elsewhere the arguments are checked
    /// and nothing else happens.
    ///
    /// ```
    /// use memlane::prelude::*;
    ///
    /// let ctx = Context::new()?;
    /// let table = DeviceMemory::from_slice(&ctx, &[1.0_f32; 4096])?;
    /// table.advise(.., MemoryAdvise::SetReadMostly, Location::Host)?;
    /// table.prefetch(&ctx, .., ctx.device().location())?;
    /// println!("read mostly: {}", table.advice(..1024)?.read_mostly);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` for a device that the memory's backend does not have.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    #[track_caller]
    #[doc(alias("cudaMemAdvise", "cuMemAdvise"))]
    pub fn advise(
        &self,
        range: impl RangeBounds<usize>,
        advice: MemoryAdvise,
        location: Location,
    ) -> Result<()> {
        let view = self.view(range);
        let span = view.span();
        span.check_location(location)?;
        span.hint(Call::Query, |hints| hints.advise(span.place(), span.bytes, advice, location))
    }

    /// Asks the driver what advice is in force for all of `range`, and where it was last prefetched
    /// to. Where [`advise`](Self::advise) has no effect, and for an empty range, nothing is set.
    ///
    /// # Errors
    /// Whatever the driver reports.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    #[track_caller]
    #[doc(alias("cudaMemRangeGetAttribute", "cuMemRangeGetAttribute"))]
    pub fn advice(&self, range: impl RangeBounds<usize>) -> Result<RangeAdvice> {
        let view = self.view(range);
        let span = view.span();
        span.hint(Call::Query, |hints| hints.advice(span.place(), span.bytes))
    }

    /// Starts to move the elements in `range` to `location`, so that their next user finds them
    /// there, and returns without waiting. It is ordered as a read on the stream `on`, or on the
    /// memory's own stream if that is of another context.
    ///
    /// Where the memory is a host copy and a device copy, the one at `location` is refreshed whole
    /// if it is stale. On the CPU backend there is nothing to move.
    ///
    /// # Errors
    /// `InvalidArgument` for a device that the memory's backend does not have.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    #[track_caller]
    #[doc(alias("cudaMemPrefetchAsync", "cuMemPrefetchAsync"))]
    pub fn prefetch(
        &self,
        on: &impl AsRef<Stream>,
        range: impl RangeBounds<usize>,
        location: Location,
    ) -> Result<()> {
        self.view(range).span().prefetch(on.as_ref(), location)
    }
}

impl Span<'_> {
    fn check_location(self, location: Location) -> Result<()> {
        let shared = self.allocation.home.shared();
        shared.gate.check()?;
        let backend = shared.device.backend();
        match location {
            Location::Device(index)
                if location != shared.device.location()
                    && index as usize >= backend.devices()?.len() =>
            {
                let message = format!(
                    "memory on {} cannot be placed on {backend}:{index}, since there is no such device",
                    shared.device,
                );
                Err(Error::new(ErrorKind::InvalidArgument, message))
            }
            _ => Ok(()),
        }
    }

    /// Calls `give`, if the span has pages that a driver moves.
    fn hint<R: Default>(self, call: Call, give: impl Fn(&dyn Hints) -> Result<R>) -> Result<R> {
        let has_pages = self.bytes > 0 && self.allocation.place.space == Space::Managed;
        self.allocation.home.shared().gate.call(call, |backend| {
            backend.hints().filter(|_| has_pages).map_or_else(|| Ok(R::default()), &give)
        })
    }

    /// The whole allocation is borrowed.
    fn prefetch(self, stream: &Stream, location: Location) -> Result<()> {
        self.check_location(location)?;
        let allocation = self.allocation;
        let stream =
            if stream.shares_context_with(&allocation.home) { stream } else { self.home() };
        match (&allocation.mirror, location) {
            _ if self.bytes == 0 => Ok(()),
            (Some(mirror), Location::Host) => mirror.start_for_host(allocation, stream),
            (Some(mirror), _) if location == stream.shared().device.location() => {
                mirror.for_device(allocation, stream, false)
            }
            (Some(_), _) => Ok(()),
            (None, _) => stream.run(&[self.read()], None, &mut |queue| {
                // SAFETY: the queue is alive, and `run` keeps the memory until the move is done.
                self.hint(Call::Enqueue, |hints| unsafe {
                    hints.prefetch(queue.id(), self.place(), self.bytes, location)
                })
            }),
        }
    }
}
