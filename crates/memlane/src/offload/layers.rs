//! A model's layers, passing through a budget of device memory.
//!
//! Nothing here waits or records for the sake of correctness. A buffer is refilled only under a mutable
//! borrow, when the caller has enqueued all its work on the layer that was there, and memory's own
//! ordering holds the refill back until that work has run.

#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::Parked;
use super::parked::Stored;
use super::plan::Plan;
use super::restore::{Restorer, scratch_bytes, temporary};
use crate::backend::{ALIGNMENT, StreamPriority};
use crate::context::Stream;
use crate::diagnostics::Bytes;
use crate::memory::{Allocation, Part, Span, View};
use crate::tracking::Caller;

/// The scratch buffer for unpacking takes at most the budget, divided by this.
const SCRATCH_DIVISOR: usize = 8;

/// A model that runs in less device memory than it takes: the next layers arrive while the present one
/// computes, pass after pass.
///
/// A layer is a list of [`Parked`] tensors. As many layers as the budget allows stay on the device, and
/// the others take turns in the rest of it. For tensors of several types, park their bytes and
/// [cast](View::cast) the views.
///
/// ```
/// use memlane::offload::{Layers, Parked};
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let mut model = Vec::new();
/// for layer in 0..8 {
///     let weights = DeviceBuffer::from_slice(&ctx, &[layer; 1024])?;
///     let bias = DeviceBuffer::from_slice(&ctx, &[-layer; 64])?;
///     model.push(vec![Parked::new(&ctx, &weights)?, Parked::new(&ctx, &bias)?]);
/// }
///
/// let mut layers = Layers::new(&ctx, model, 16 << 10)?;
/// assert!(ctx.stats().live_bytes <= 16 << 10);
/// for _pass in 0..3 {
///     for index in 0..layers.len() {
///         let tensors = layers.get(index)?; // launch kernels on these, on any stream
///         assert_eq!(tensors[1].to_vec()?, [-(index as i32); 64]);
///     }
/// }
/// # Ok::<(), memlane::Error>(())
/// ```
pub struct Layers<T> {
    inner: Inner,
    element: PhantomData<fn() -> T>,
}

struct Inner {
    layers: Vec<Layer>,
    /// The layers that are not resident, in order.
    streamed: Vec<usize>,
    buffers: Vec<Buffer>,
    /// A stream of our own, so that the caller's work is never queued behind a refill.
    stream: Stream,
    restorer: Restorer,
}

struct Layer {
    /// Where each tensor lies, and its number of elements.
    tensors: Vec<(Range<usize>, usize)>,
    /// Empty once the layer is resident.
    parked: Vec<Stored>,
    resident: Option<Part<u8>>,
}

/// Each is an allocation of its own, so that the uses of one are never taken for another's.
struct Buffer {
    memory: Part<u8>,
    /// The layer that is in it, or on its way.
    holds: Option<usize>,
}

impl<T: Pod> Layers<T> {
    /// Takes `budget_bytes` of device memory at most, and starts to bring the first layers in. The host's
    /// copies of the layers that stay are freed.
    ///
    /// A budget of twice the largest layer lets moving overlap computing.
    ///
    /// # Errors
    /// `InvalidArgument` if the budget does not hold the largest layer, with each tensor rounded up to
    /// 256 bytes. `OutOfMemory` if the device has less than the budget.
    #[track_caller]
    pub fn new(
        on: &impl AsRef<Stream>,
        layers: impl IntoIterator<Item = impl IntoIterator<Item = Parked<T>>>,
        budget_bytes: usize,
    ) -> Result<Self> {
        let _caller = Caller::enter();
        Allocation::size_for::<T>(on.as_ref(), 0)?;
        let mut all = Vec::new();
        for tensors in layers {
            let mut layer = Layer { tensors: Vec::new(), parked: Vec::new(), resident: None };
            tensors.into_iter().for_each(|tensor| layer.push(tensor.len(), tensor.stored));
            all.push(layer);
        }
        Ok(Self { inner: Inner::new(on.as_ref(), all, budget_bytes)?, element: PhantomData })
    }

    /// The tensors of a layer, in the order in which they were given. This does not wait: work on them
    /// does, on whatever stream, until they have arrived.
    ///
    /// It also starts to bring in the layers that follow, and after the last one the first. Any other
    /// order gives the right tensors too, with less overlap.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such layer. After any error the call can be made again.
    pub fn get(&mut self, index: usize) -> Result<Vec<View<'_, T>>> {
        let (memory, layer) = self.inner.get(index)?;
        let view =
            |(range, len): &(Range<usize>, usize)| View::new(memory.part(range.clone()), *len);
        Ok(layer.tensors.iter().map(view).collect())
    }
}

impl<T> Layers<T> {
    /// The number of layers.
    pub fn len(&self) -> usize {
        self.inner.layers.len()
    }

    /// Whether there are no layers.
    pub fn is_empty(&self) -> bool {
        self.inner.layers.is_empty()
    }

    /// Whether there is such a layer, and it stays on the device.
    pub fn is_resident(&self, index: usize) -> bool {
        self.inner.layers.get(index).is_some_and(|layer| layer.resident.is_some())
    }
}

impl<T> fmt::Debug for Layers<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let streamed = self.inner.streamed.len();
        f.debug_struct("Layers").field("len", &self.len()).field("streamed", &streamed).finish()
    }
}

impl Layer {
    fn push(&mut self, len: usize, tensor: Stored) {
        let start = self.bytes();
        self.tensors.push((start..start + tensor.bytes, len));
        self.parked.push(tensor);
    }

    fn bytes(&self) -> usize {
        self.tensors.last().map_or(0, |(range, _)| range.end.next_multiple_of(ALIGNMENT))
    }

    fn restore(&self, restorer: &mut Restorer, memory: &mut Part<u8>) -> Result<()> {
        self.parked.iter().zip(&self.tensors).try_for_each(|(tensor, (range, _))| {
            restorer.restore(&tensor.chunks, memory.span_mut().part(range.clone()))
        })
    }
}

impl Inner {
    fn new(on: &Stream, mut layers: Vec<Layer>, budget: usize) -> Result<Self> {
        let sizes: Vec<_> = layers.iter().map(Layer::bytes).collect();
        let largest = sizes.iter().copied().max().unwrap_or(0);
        // The scratch buffer never costs the overlap of two buffers, nor a model that just fits its place.
        let fits = sizes.iter().sum::<usize>() <= budget;
        let spare = if fits { 0 } else { budget.saturating_sub(2 * largest) };
        let tensors = layers.iter().flat_map(|layer| &layer.parked);
        let scratch = scratch_bytes(&mut tensors.flat_map(|tensor| &tensor.chunks));
        let scratch = if scratch <= spare.min(budget / SCRATCH_DIVISOR) { scratch } else { 0 };
        let plan = Plan::new(&sizes, budget - scratch).ok_or_else(|| {
            let (budget, largest) = (Bytes(budget), Bytes(largest));
            let message =
                format!("a budget of {budget} does not hold the largest layer, of {largest}");
            Error::new(ErrorKind::InvalidArgument, message)
        })?;

        // Unpacking is short, and the next layer waits for it, so it goes ahead of long kernels' blocks.
        let stream = on.context().create_stream_with(StreamPriority::High)?;
        let (mut streamed, mut buffers) = (Vec::new(), Vec::new());
        for (index, layer) in layers.iter_mut().enumerate() {
            match plan.resident[index] {
                true => layer.resident = Some(temporary(&stream, sizes[index])?),
                false => streamed.push(index),
            }
        }
        for _ in 0..plan.buffers {
            buffers.push(Buffer { memory: temporary(&stream, plan.buffer_bytes)?, holds: None });
        }
        let (mut restorer, mut unneeded) = (Restorer::new(&stream, scratch)?, Vec::new());
        restorer.copy_ahead()?;
        for layer in &mut layers {
            if let Some(mut memory) = layer.resident.take() {
                layer.restore(&mut restorer, &mut memory)?;
                layer.resident = Some(memory);
                unneeded.append(&mut layer.parked);
            }
        }
        drop(unneeded);
        let mut inner = Self { layers, streamed, buffers, stream, restorer };
        inner.look_ahead(0)?;
        Ok(inner)
    }

    fn get(&mut self, index: usize) -> Result<(Span<'_>, &Layer)> {
        self.stream.shared().gate.check()?;
        if index >= self.layers.len() {
            let message = format!("there is no layer {index}, but only {}", self.layers.len());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        self.look_ahead(index)?;
        let layer = &self.layers[index];
        let buffer = self.buffers.iter().find(|buffer| buffer.holds == Some(index));
        let memory = layer.resident.as_ref().or(buffer.map(|buffer| &buffer.memory));
        Ok((memory.expect("the first layer that is wanted has a buffer").span(), layer))
    }

    /// Gives the buffers to the first streamed layers from `index` on.
    fn look_ahead(&mut self, index: usize) -> Result<()> {
        let (earlier, later) =
            self.streamed.split_at(self.streamed.partition_point(|&it| it < index));
        let wanted = || later.iter().chain(earlier).copied().take(self.buffers.len());
        let wanted: Vec<_> = wanted().collect();
        for &layer in &wanted {
            if self.buffers.iter().any(|buffer| buffer.holds == Some(layer)) {
                continue;
            }
            let is_free =
                |buffer: &&mut Buffer| buffer.holds.is_none_or(|it| !wanted.contains(&it));
            let buffer = self.buffers.iter_mut().find(is_free);
            let buffer = buffer.expect("no more layers are wanted than there are buffers");
            buffer.holds = None;
            self.layers[layer].restore(&mut self.restorer, &mut buffer.memory)?;
            buffer.holds = Some(layer);
            // An event that is recorded only when someone waits would cover the following layers too.
            self.stream.timeline().now_exactly();
        }
        Ok(())
    }
}
