//! Parked tensors on their way into storage of candle's.
//!
//! The storage is allocated on candle's stream, behind the frees of earlier tensors, so the driver
//! can give it their memory. It is filled on a stream of ours, which waits for candle's as it is at
//! that moment. candle's stream never waits for ours, so what the model launches next runs beside the
//! copies. The host waits instead, before the storage becomes a tensor or is freed.

use std::ffi::c_void;
use std::mem;
use std::sync::Arc;

use bytemuck::Pod;
use candle_core::{DType, Device, Error, Result, Storage, Tensor};
use memlane::offload::Parked;
use memlane::{Event, Stream, ViewMut, interop};

use super::entry::Entry;
use crate::capture::{Relaxed, check_not_captured};
use crate::dtype::has_elements;
use crate::error::from_memlane;
use crate::host::{self, Host, Words};
use crate::transfers::{make_ready, to_device};

/// Restores tensors for one device. For any but a card, they arrive in host memory first.
pub(super) struct Receiver {
    pub(super) device: Device,
    pub(super) stream: Stream,
    /// memlane's side of candle's stream, on a card.
    candles: Option<Stream>,
    pub(super) convert: fn(memlane::Error) -> Error,
}

/// Dropping it waits for the copies.
pub(super) struct Arrival {
    tensors: Vec<(Arc<Entry>, Storage)>,
    /// `None` if the end of the copies is unknown, in which case the storage is never freed.
    end: Option<Event>,
    device: Device,
    convert: fn(memlane::Error) -> Error,
}

impl Receiver {
    pub(super) fn new(device: &Device) -> Result<Self> {
        check_not_captured(device)?;
        let (context, candles, convert): (_, _, fn(_) -> _) = match device {
            #[cfg(feature = "cuda")]
            Device::Cuda(card) => {
                let candles = crate::cuda::borrow_stream(card)?;
                (candles.context(), Some(candles), crate::error::from_card)
            }
            _ => (Host::default().context()?.clone(), None, from_memlane),
        };
        let stream = context.create_stream().map_err(convert)?;
        Ok(Self { device: device.clone(), stream, candles, convert })
    }

    /// Allocates for `entries` and calls `restore` for each, which may use any stream.
    pub(super) fn start(
        &self,
        entries: &[Arc<Entry>],
        mut restore: impl FnMut(&Parked<u8>, &mut ViewMut<'_, u8>) -> memlane::Result<()>,
    ) -> Result<Arrival> {
        let (mut tensors, mut memories) = (Vec::new(), Vec::new());
        for entry in entries {
            // SAFETY: an `Arrival` gives up its storage only once every byte has been written.
            let (storage, address) = unsafe { self.allocate(entry.dtype, entry.bytes.len()) }?;
            tensors.push((Arc::clone(entry), storage));
            memories.push((address, entry.bytes.len()));
        }
        if let Some(candles) = &self.candles {
            candles.record().and_then(|now| self.stream.wait_for(&now)).map_err(self.convert)?;
        }
        let (device, convert) = (self.device.clone(), self.convert);
        let mut arrival = Arrival { tensors, end: None, device, convert };
        let mut has_begun = false;
        let fill = |targets: Vec<ViewMut<'_, u8>>| {
            has_begun = true;
            let mut pairs = entries.iter().zip(targets);
            pairs.try_for_each(|(entry, mut target)| restore(&entry.bytes, &mut target))
        };
        // SAFETY: each memory is new storage of that size, and the stream is behind its allocation.
        // Only `arrival` reaches it, and neither reads nor frees it before the stream has passed this call.
        let filled = unsafe { interop::with_memories(&self.stream, &memories, fill) };
        if !has_begun {
            arrival.tensors.clear();
        }
        let filled = filled.map_err(convert)?;
        match self.stream.record() {
            Ok(end) => arrival.end = Some(end),
            Err(error) => {
                if self.stream.synchronize().is_ok() {
                    arrival.tensors.clear();
                }
                return Err(convert(error));
            }
        }
        filled.map(|()| arrival).map_err(convert)
    }

    /// Storage, and the address of its bytes, which stays valid when the storage is moved.
    ///
    /// # Safety
    /// No byte is read before it is written.
    unsafe fn allocate(&self, dtype: DType, bytes: usize) -> Result<(Storage, *mut c_void)> {
        match &self.device {
            #[cfg(feature = "cuda")]
            // SAFETY: the caller's promise.
            Device::Cuda(card) => unsafe { crate::cuda::allocate_with_address(dtype, bytes, card) },
            _ => {
                let mut storage = host::storage(dtype, Zeros(bytes))?;
                let address = host::address(&mut storage);
                Ok((Storage::Cpu(storage), address))
            }
        }
    }
}

/// That many bytes.
struct Zeros(usize);

impl Words for Zeros {
    fn into_words<W: Pod>(self) -> Result<Vec<W>> {
        Ok(vec![W::zeroed(); self.0.div_ceil(size_of::<W>())])
    }
}

impl Arrival {
    /// Waits for the tensors, which any thread may then use.
    pub(super) fn finish(mut self) -> Result<Vec<Tensor>> {
        let end = self.end.as_ref().expect("only an arrival with an end is returned");
        end.synchronize().map_err(self.convert)?;
        let tensor = |(entry, storage): (Arc<Entry>, Storage)| match storage {
            Storage::Cpu(bytes) if !has_elements(entry.dtype) && !self.device.is_cpu() => {
                let (bytes, dims) = (host::bytes(&bytes), entry.shape.dims());
                make_ready(Tensor::from_raw_buffer(bytes, entry.dtype, dims, &self.device)?)
            }
            storage => to_device(&host::tensor(storage, &entry.shape), &self.device),
        };
        mem::take(&mut self.tensors).into_iter().map(tensor).collect()
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        if self.tensors.is_empty() {
            return;
        }
        let _relaxed = Relaxed::for_any([&self.device]);
        let tensors = mem::take(&mut self.tensors);
        if self.end.as_ref().is_none_or(|end| end.synchronize().is_err()) {
            // A copy may still write there.
            mem::forget(tensors);
        }
    }
}
