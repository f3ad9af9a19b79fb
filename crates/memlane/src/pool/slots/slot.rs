//! One slot, while a transfer holds it.

use std::sync::Arc;

use memlane_core::Result;

use super::Slots;
use super::slabs::Extent;
use crate::backend::Place;
use crate::order::{Stamp, Timeline};

/// A stream that submits small transfers records an event once in this many.
const SLOTS_PER_EVENT: usize = 32;

/// Page-aligned pinned memory that one thread holds. Dropping it never waits.
pub(crate) struct Slot<'a> {
    slots: &'a Slots,
    /// `None` only while dropping.
    extent: Option<Extent>,
    last: Option<Stamp>,
}

impl<'a> Slot<'a> {
    pub(super) fn new(slots: &'a Slots, extent: Extent, last: Option<Stamp>) -> Self {
        Self { slots, extent: Some(extent), last }
    }

    fn extent(&self) -> &Extent {
        self.extent.as_ref().expect("a slot has its memory until it drops")
    }

    pub(crate) fn len(&self) -> usize {
        self.extent().len()
    }

    /// The work that must finish before the host may touch the slot.
    pub(crate) fn last_use(&self) -> Option<&Stamp> {
        self.last.as_ref()
    }

    pub(crate) fn wait(&mut self) -> Result<()> {
        self.last_use().map_or(Ok(()), Stamp::wait)?;
        self.last = None;
        Ok(())
    }

    /// Waits for the slot's last use, and returns its bytes, which hold whatever they held.
    pub(crate) fn bytes(&mut self) -> Result<&mut [u8]> {
        self.wait()?;
        // SAFETY: the extent gives this slot the bytes alone, the device has finished with them, and
        // pages from the system or a driver hold fixed values.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.extent().place().host_ptr(), self.len()) })
    }

    /// Lets `work` submit ops on `timeline` that use the slot, and notes them even if it fails.
    /// With `soon`, the slot will be waited for while later work is queued behind it.
    pub(crate) fn submit(
        &mut self,
        timeline: &Arc<Timeline>,
        soon: bool,
        work: &mut dyn FnMut(Place) -> Result<()>,
    ) -> Result<()> {
        self.wait()?;
        let outcome = work(self.extent().place());
        let crowded = || {
            let (count, _) = self.slots.state.lock().in_flight.on(timeline.id);
            (count + 1).is_multiple_of(SLOTS_PER_EVENT)
        };
        self.last = Some(if soon || crowded() { timeline.now_exactly() } else { timeline.now() });
        outcome
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        match (self.extent.take(), self.last.take()) {
            (Some(extent), Some(last)) => self.slots.state.lock().in_flight.push((extent, last)),
            (Some(extent), None) => self.slots.state.lock().slabs.put(extent),
            (None, _) => {}
        }
    }
}
