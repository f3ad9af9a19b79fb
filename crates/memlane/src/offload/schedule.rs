//! Which of a model's layers belong on the device at each step of a pass, and their way there.

#![forbid(unsafe_code)]

use std::fmt;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::Parked;
use super::parked::Stored;
use super::plan::Plan;
use super::restore::{Restorer, scratch_bytes};
use crate::backend::{ALIGNMENT, StreamPriority};
use crate::context::{Activity, Stream};
use crate::diagnostics::Bytes;
use crate::memory::{SpanMut, Target};
use crate::tracking::Caller;
use crate::transfer::check_lengths;

/// The scratch buffer for unpacking takes at most the budget, divided by this.
const SCRATCH_DIVISOR: usize = 8;

/// [`Layers`](super::Layers) without the memory, for a framework whose tensors must own theirs.
///
/// It says which layers to hold at each step, and restores them. A caller that holds the resident
/// layers and the [wanted](Self::wanted) ones, and no others, keeps within the budget.
///
/// ```
/// use std::collections::HashMap;
///
/// use memlane::offload::{Parked, Schedule};
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let park = |layer| Parked::new(&ctx, &DeviceBuffer::from_slice(&ctx, &[layer; 1024])?);
/// let model = (0..8).map(park).collect::<Result<Vec<Parked<u32>>, _>>()?;
/// let mut schedule = Schedule::new(&ctx, model.iter().map(|tensor| [tensor]), 16 << 10)?;
///
/// let mut held = HashMap::new();
/// for index in 0..model.len() {
///     let resident = (0..model.len()).filter(|&layer| schedule.is_resident(layer));
///     let needed: Vec<_> = resident.chain(schedule.wanted(index)).collect();
///     held.retain(|layer, _| needed.contains(layer));
///     for layer in needed {
///         if !held.contains_key(&layer) {
///             let mut memory = DeviceBuffer::zeros(&ctx, 1024);
///             schedule.restore(&model[layer], &mut memory)?;
///             held.insert(layer, memory);
///         }
///     }
///     assert!(ctx.stats().live_bytes <= 16 << 10);
///     assert_eq!(held[&index].to_vec()?, [index as u32; 1024]);
/// }
/// # Ok::<(), memlane::Error>(())
/// ```
pub struct Schedule {
    pub(super) plan: Plan,
    /// The layers that are not resident, in order.
    streamed: Vec<usize>,
    /// A stream of our own, so that the caller's work is never queued behind a refill.
    pub(super) stream: Stream,
    scratch_bytes: usize,
    /// Made at its first use: it can do without its scratch buffer, so the layers get memory first.
    restorer: Option<Restorer>,
}

impl Schedule {
    /// Divides `budget_bytes` among `layers` as [`Layers::new`](super::Layers::new) does.
    ///
    /// # Errors
    /// `InvalidArgument` if the budget does not hold the largest layer, with each tensor rounded up to
    /// 256 bytes.
    pub fn new<'a, T: Pod>(
        on: &impl AsRef<Stream>,
        layers: impl IntoIterator<Item = impl IntoIterator<Item = &'a Parked<T>>>,
        budget_bytes: usize,
    ) -> Result<Self> {
        let layers = layers.into_iter().map(|layer| layer.into_iter().map(|it| &it.stored));
        Self::of(on.as_ref(), &layers.map(Iterator::collect).collect::<Vec<_>>(), budget_bytes)
    }

    pub(super) fn of(on: &Stream, layers: &[Vec<&Stored>], budget: usize) -> Result<Self> {
        let room = |tensor: &&Stored| tensor.bytes.next_multiple_of(ALIGNMENT);
        let sizes: Vec<usize> = layers.iter().map(|layer| layer.iter().map(room).sum()).collect();
        let largest = sizes.iter().copied().max().unwrap_or(0);
        // The scratch buffer never costs the overlap of two buffers, nor a model that just fits its place.
        let fits = sizes.iter().sum::<usize>() <= budget;
        let spare = if fits { 0 } else { budget.saturating_sub(2 * largest) };
        let scratch = scratch_bytes(&mut layers.iter().flatten().flat_map(|tensor| &tensor.chunks));
        let scratch = if scratch <= spare.min(budget / SCRATCH_DIVISOR) { scratch } else { 0 };
        let plan = Plan::new(&sizes, budget - scratch).ok_or_else(|| {
            let (budget, largest) = (Bytes(budget), Bytes(largest));
            let message =
                format!("a budget of {budget} does not hold the largest layer, of {largest}");
            Error::new(ErrorKind::InvalidArgument, message)
        })?;
        let streamed = (0..layers.len()).filter(|&index| !plan.resident[index]).collect();
        // Unpacking is short, and the next layer waits for it, so it goes ahead of long kernels' blocks.
        let stream = on.context().create_stream_with(StreamPriority::High)?;
        Ok(Self { plan, streamed, stream, scratch_bytes: scratch, restorer: None })
    }

    /// Whether there is such a layer, and it stays on the device.
    pub fn is_resident(&self, index: usize) -> bool {
        self.plan.resident.get(index).is_some_and(|&stays| stays)
    }

    /// The layers to hold beside the resident ones while layer `index` computes, the soonest first.
    /// They begin with that layer unless it is resident, and go on from the last to the first. An
    /// index past the last layer is the end of a pass, and gives what 0 does.
    pub fn wanted(&self, index: usize) -> Vec<usize> {
        let (earlier, later) =
            self.streamed.split_at(self.streamed.partition_point(|&it| it < index));
        later.iter().chain(earlier).copied().take(self.plan.buffers).collect()
    }

    /// [`Parked::restore`] on streams of the schedule's own. For a target on its device, the memory
    /// that unpacking takes is part of the budget.
    ///
    /// # Errors
    /// As for [`Parked::restore`].
    #[track_caller]
    pub fn restore<T: Pod>(
        &mut self,
        tensor: &Parked<T>,
        target: &mut impl Target<T>,
    ) -> Result<()> {
        let _caller = Caller::enter();
        check_lengths(tensor.len(), target.len())?;
        self.restore_span(&tensor.stored, target.span_mut())
    }

    pub(super) fn restore_span(&mut self, tensor: &Stored, target: SpanMut<'_>) -> Result<()> {
        let span = target.as_span();
        if !self.stream.shares_context_with(span.home()) || span.is_array() || span.is_on_host() {
            return tensor.restore(&self.stream, target);
        }
        let _ticket = span.ticket(Activity::Call)?;
        self.restorer()?.restore(&tensor.chunks, target)
    }

    fn restorer(&mut self) -> Result<&mut Restorer> {
        self.stream.shared().gate.check()?;
        if let Some(restorer) = self.restorer.take() {
            return Ok(self.restorer.insert(restorer));
        }
        let mut restorer = Restorer::new(&self.stream, self.scratch_bytes)?;
        restorer.copy_ahead()?;
        Ok(self.restorer.insert(restorer))
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, streamed) = (self.plan.resident.len(), self.streamed.len());
        f.debug_struct("Schedule").field("len", &len).field("streamed", &streamed).finish()
    }
}
