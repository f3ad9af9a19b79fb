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

use super::parked::Stored;
use super::restore::temporary;
use super::{Parked, Schedule};
use crate::backend::ALIGNMENT;
use crate::context::Stream;
use crate::memory::{Allocation, Part, Span, View};
use crate::tracking::Caller;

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
    buffers: Vec<Buffer>,
    schedule: Schedule,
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
        self.inner.schedule.is_resident(index)
    }
}

impl<T> fmt::Debug for Layers<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let streamed = (0..self.len()).filter(|&index| !self.is_resident(index)).count();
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

    fn restore(&self, schedule: &mut Schedule, memory: &mut Part<u8>) -> Result<()> {
        self.parked.iter().zip(&self.tensors).try_for_each(|(tensor, (range, _))| {
            schedule.restore_span(tensor, memory.span_mut().part(range.clone()))
        })
    }
}

impl Inner {
    fn new(on: &Stream, mut layers: Vec<Layer>, budget: usize) -> Result<Self> {
        let tensors: Vec<_> = layers.iter().map(|layer| layer.parked.iter().collect()).collect();
        let mut schedule = Schedule::of(on, &tensors, budget)?;
        let (stream, plan) = (&schedule.stream, &schedule.plan);
        for (layer, _) in layers.iter_mut().zip(&plan.resident).filter(|(_, stays)| **stays) {
            layer.resident = Some(temporary(stream, layer.bytes())?);
        }
        let (mut buffers, mut unneeded) = (Vec::new(), Vec::new());
        for _ in 0..plan.buffers {
            buffers.push(Buffer { memory: temporary(stream, plan.buffer_bytes)?, holds: None });
        }
        for layer in &mut layers {
            if let Some(mut memory) = layer.resident.take() {
                layer.restore(&mut schedule, &mut memory)?;
                layer.resident = Some(memory);
                unneeded.append(&mut layer.parked);
            }
        }
        drop(unneeded);
        let mut inner = Self { layers, buffers, schedule };
        inner.look_ahead(0)?;
        Ok(inner)
    }

    fn get(&mut self, index: usize) -> Result<(Span<'_>, &Layer)> {
        self.schedule.stream.shared().gate.check()?;
        if index >= self.layers.len() {
            let message = format!(
                "layer {index} is out of range: the number of layers is {}",
                self.layers.len()
            );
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
        let wanted = self.schedule.wanted(index);
        for &layer in &wanted {
            if self.buffers.iter().any(|buffer| buffer.holds == Some(layer)) {
                continue;
            }
            let is_free =
                |buffer: &&mut Buffer| buffer.holds.is_none_or(|it| !wanted.contains(&it));
            let buffer = self.buffers.iter_mut().find(is_free);
            let buffer = buffer.expect("no more layers are wanted than there are buffers");
            buffer.holds = None;
            self.layers[layer].restore(&mut self.schedule, &mut buffer.memory)?;
            buffer.holds = Some(layer);
            // An event that is recorded only when someone waits would cover the following layers too.
            self.schedule.stream.timeline().now_exactly();
        }
        Ok(())
    }
}
