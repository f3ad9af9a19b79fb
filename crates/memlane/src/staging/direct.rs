//! Transfers of slices that need no slot, because the device or its driver takes the caller's own address.
//!
//! A slice is only lent, so such a copy is waited for before the call returns. A download waits for its
//! stream in any case. A staged upload does not, so an upload goes this way only if it would wait for nothing
//! but itself.

use std::time::Duration;

use memlane_core::{ErrorKind, Result};

use super::plan::ALL_SLOTS;
use super::threads::{Arrival, Threads};
use crate::backend::{BlockingCopy, Op, Place, Space};
use crate::context::Stream;
use crate::memory::{Operand, Span};
use crate::pool::address_map;
use crate::sync::{Backoff, threads};

/// A shorter slice is copied into a slot in less time than it takes to look it up, or to wait for it.
const MIN_PINNED: usize = 32 << 10;
/// An upload from pinned memory waits for its stream to fall idle for a small part of what staging takes.
const PATIENCE_BYTES_PER_MICROSECOND: usize = 32 << 10;
/// The driver's own staging is faster than ours on one thread from this size on, and also for any call
/// that comes alone and finds the caches cold.
const MIN_PAGEABLE: usize = 512 << 10;
/// Beyond this, ours is faster again.
const MAX_PAGEABLE_UPLOAD: usize = 2 << 20;
/// A longer one would keep the driver's staging from other threads for too long.
const MAX_PAGEABLE_DOWNLOAD: usize = 32 << 20;

/// A copy between the slice at `address` and a span of the same length.
#[derive(Clone, Copy)]
pub(crate) struct Direct<'a> {
    stream: &'a Stream,
    address: usize,
    device: Operand<'a>,
}

impl<'a> Direct<'a> {
    /// # Safety
    /// While the result is in use, `address` is valid for the span's length, and nothing else uses the side
    /// that is written: the span if `is_upload`, else the slice.
    pub(crate) unsafe fn new(
        stream: &'a Stream,
        address: usize,
        span: Span<'a>,
        is_upload: bool,
    ) -> Self {
        Self { stream, address, device: Operand { span, write: is_upload } }
    }

    /// Makes the copy if it needs no slot, and else returns the threads to stage it on.
    ///
    /// A lone call finds the caches cold, and pays for each page of code and data that it touches. So its
    /// path is inlined, and a short slice is looked up only if the driver would not take it anyway.
    pub(crate) fn copy_or_choose_threads(self) -> Result<Option<Threads>> {
        let is_short = self.device.span.bytes < MIN_PAGEABLE;
        if !is_short && self.if_pinned()? {
            return Ok(None);
        }
        let threads = Threads::for_copy(self.stream, self.device.span.bytes);
        let copied = self.if_driver_is_faster(threads)? || (is_short && self.if_pinned()?);
        Ok((!copied).then_some(threads))
    }

    /// Makes the copy if the slice lies in memory that memlane has pinned. Returns whether it did.
    fn if_pinned(self) -> Result<bool> {
        let (Operand { span, write: is_upload }, gate) = (self.device, &self.stream.shared().gate);
        if span.bytes < MIN_PINNED || !self.is_possible() {
            return Ok(false);
        }
        let Some(host) = address_map::pinned_place(self.address..self.address + span.bytes, gate)
        else {
            return Ok(false);
        };
        // An upload that is longer than its slots waits for the stream, staged or not.
        let patience = (is_upload && span.bytes <= ALL_SLOTS)
            .then(|| Duration::from_micros((span.bytes / PATIENCE_BYTES_PER_MICROSECOND) as u64));
        if self.has_blocking_copy() {
            self.blocking_copy(patience)
        } else {
            self.queued_copy(host, patience)
        }
    }

    /// Leaves the copy to the driver's own staging, where that is faster. Returns whether it did.
    #[inline]
    fn if_driver_is_faster(self, threads: Threads) -> Result<bool> {
        let Operand { span, write: is_upload } = self.device;
        let max = if is_upload { MAX_PAGEABLE_UPLOAD } else { MAX_PAGEABLE_DOWNLOAD };
        let is_faster = match threads.arrival {
            Arrival::Lone => true,
            // Threads take turns at the driver's staging, and not at ours.
            Arrival::BesideOthers => false,
            Arrival::Following => span.bytes >= MIN_PAGEABLE,
        };
        let suits = threads.count == 1 && is_faster && span.bytes <= max;
        if !(suits
            && span.place().space == Space::Device
            && self.has_blocking_copy()
            && self.is_possible())
        {
            return Ok(false);
        }
        if address_map::overlaps_registration(self.address..self.address + span.bytes) {
            return Ok(false);
        }
        // Behind other work, even a download would wait inside the driver, and could hold up other streams.
        match self.blocking_copy(Some(Duration::ZERO)) {
            // The driver refuses a slice of which another library has registered only a part.
            Err(error) if error.kind() == ErrorKind::InvalidArgument => Ok(false),
            outcome => outcome,
        }
    }

    /// Staging takes the other cases, or reports what is wrong with them.
    #[inline]
    fn is_possible(self) -> bool {
        let Operand { span, write } = self.device;
        !span.is_on_host()
            && self.stream.shares_context_with(&span.allocation.home)
            && span.check_host_access(write).is_ok()
            && threads::may_wait()
    }

    #[inline]
    fn has_blocking_copy(self) -> bool {
        self.stream.shared().gate.capabilities.blocking_copies && !self.device.span.is_array()
    }

    /// With `patience`, it copies only if the stream is idle within that time.
    #[inline(always)]
    fn blocking_copy(self, patience: Option<Duration>) -> Result<bool> {
        let (Operand { span, write: is_upload }, timeline) = (self.device, self.stream.timeline());
        let (mut copied, before) = (false, timeline.now());
        // By the time that this runs, the queue waits for whatever other streams do to the span.
        self.stream.run(&[self.device], None, &mut |queue| {
            let copy = BlockingCopy {
                host: self.address,
                device: span.place(),
                bytes: span.bytes,
                is_upload,
                only_if_idle_within: patience.filter(|_| !timeline.is_known_idle(queue)),
            };
            // SAFETY: the promise of `new`, and `run` has ordered the use of the span.
            unsafe { queue.copy_blocking(&copy) }.map(|done| copied = done)
        })?;
        if copied {
            before.confirm_next_if_alone();
        }
        self.count(copied)
    }

    /// The same for a slice that the backend knows as the pinned place `host`.
    fn queued_copy(self, host: Place, patience: Option<Duration>) -> Result<bool> {
        if let Some(patience) = patience
            && !self.is_idle_within(patience)?
        {
            return Ok(false);
        }
        let (place, bytes) = (self.device.span.place(), self.device.span.bytes);
        let (source, target) = if self.device.write { (host, place) } else { (place, host) };
        // SAFETY: the promise of `new`. The wait is made even after an error, and always really waits.
        let enqueued =
            unsafe { self.stream.run_op(&[self.device], &Op::Copy { source, target, bytes }) };
        enqueued.and(self.stream.timeline().synchronize())?;
        self.count(true)
    }

    fn is_idle_within(self, patience: Duration) -> Result<bool> {
        let timeline = self.stream.timeline();
        let is_clear = self.device.span.allocation.tracker.is_clear(timeline.id, true);
        if is_clear && timeline.is_known_idle(&*timeline.open()?) {
            return Ok(true);
        }
        // This is after all on the queue, another library's work too, and all that others do to the span.
        self.stream.run(&[self.device], None, &mut |_| Ok(()))?;
        let (marker, mut passed) = (timeline.now(), Ok(false));
        Backoff::spin(patience, || {
            passed = marker.poll();
            !matches!(passed, Ok(false))
        });
        passed
    }

    #[inline]
    fn count(self, copied: bool) -> Result<bool> {
        if copied {
            self.stream.shared().count_moved(
                self.device.write,
                !self.device.write,
                self.device.span.bytes,
            );
        }
        Ok(copied)
    }
}
