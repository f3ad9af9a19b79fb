//! A parked model's layers, passing through a budget of device memory on memlane's [`Schedule`].

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::{fmt, mem};

use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use memlane::offload::Schedule;

use super::arrival::{Arrival, Receiver};
use super::contents::{Contents, Names};
use super::entry::Entry;
use crate::capture::Relaxed;
use crate::part::check_dims;
use crate::transfers::{to_device, to_dtype};

/// A model that runs in less device memory than it takes: the next layers arrive while the present one
/// computes, pass after pass. [`ParkedWeights::layers`](crate::ParkedWeights::layers) makes it.
///
/// As many layers as the budget allows stay on the device, and the others take turns in the rest of it.
///
/// ```
/// use candle_core::{DType, Device, Module, Tensor};
/// use memlane_candle::ParkedWeights;
///
/// # let folder = tempfile::tempdir()?;
/// # let twice = (Tensor::eye(64, DType::F32, &Device::Cpu)? * 2.0)?;
/// # let tensors = (0..8).map(|n| (format!("layers.{n}.weight"), twice.clone())).collect();
/// # memlane_candle::save(&tensors, folder.path().join("model.safetensors"))?;
/// let device = Device::cuda_if_available(0)?;
/// let parked = ParkedWeights::load(&[&folder], Some(DType::F32), &device)?; // 128 KiB
/// let prefixes = (0..8).map(|n| format!("layers.{n}"));
/// let mut layers = parked.layers(prefixes, 32 << 10, DType::F32, &device)?;
///
/// let mut state = Tensor::ones((1, 64), DType::F32, &device)?;
/// for index in 0..layers.len() {
///     let layer = candle_nn::linear_no_bias(64, 64, layers.get(index)?)?;
///     state = layer.forward(&state)?;
/// }
/// assert_eq!(state.to_vec2::<f32>()?, [[256.0; 64]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub struct Layers {
    layers: Vec<Layer>,
    /// The streamed layers that are on the device, or on their way.
    held: Vec<usize>,
    dtype: DType,
    schedule: Schedule,
    receiver: Receiver,
}

struct Layer {
    prefix: String,
    names: Names,
    /// Empty once the layer is resident.
    parked: Vec<Arc<Entry>>,
    place: Place,
}

enum Place {
    Host,
    Arriving(Arrival),
    /// In the order of the names.
    Device(Vec<Tensor>),
}

impl Layers {
    pub(super) fn new(
        layers: Vec<(String, Contents)>,
        budget: usize,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let _relaxed = Relaxed::for_any([device]);
        let receiver = Receiver::new(device)?;
        let bytes = layers.iter().map(|(_, layer)| layer.entries.iter().map(|entry| &entry.bytes));
        let schedule = Schedule::new(&receiver.stream, bytes, budget).map_err(receiver.convert)?;
        let layer = |(prefix, Contents { names, entries })| Layer {
            prefix,
            names,
            parked: entries,
            place: Place::Host,
        };
        let layers = layers.into_iter().map(layer).collect();
        let mut this = Self { layers, held: Vec::new(), dtype, schedule, receiver };

        let resident: Vec<_> = (0..this.len()).filter(|&index| this.is_resident(index)).collect();
        resident.iter().try_for_each(|&index| this.start(index))?;
        this.look_ahead(0)?;
        for index in resident {
            this.layers[index].finish()?;
            this.layers[index].parked = Vec::new();
        }
        Ok(this)
    }

    /// A builder of a layer's tensors, and of no others, with the layer's prefix already pushed.
    ///
    /// It starts to bring in the layers that follow, and after the last one the first, and then waits
    /// until this one has arrived. Any other order gives the right tensors too, with less overlap.
    ///
    /// Drop what was built from one layer before asking for the next. A tensor that is kept stays
    /// right, but its memory is then outside the budget. So is the copy that a builder makes of a tensor
    /// that was parked as another type, or is asked for on another device.
    ///
    /// A later call frees the layer on its own thread's stream. So, as before any candle tensor is dropped
    /// on another thread than used it, synchronize the device before a pass changes threads.
    ///
    /// # Errors
    /// `Msg` if there is no such layer, or the card's stream is being captured. `Cuda` if the card has
    /// no room or fails. After any error the call can be made again.
    pub fn get(&mut self, index: usize) -> Result<VarBuilder<'_>> {
        if index >= self.len() {
            bail!("layer {index} is out of range: the number of layers is {}", self.len());
        }
        let _relaxed = Relaxed::unless_captured([&self.receiver.device])?;
        self.look_ahead(index)?;
        self.layers[index].finish()?;
        let Layer { prefix, names, place: Place::Device(tensors), .. } = &self.layers[index] else {
            unreachable!("the layer is resident, or is the first that is wanted")
        };
        let (backend, device) =
            (Box::new(Arrived { names, tensors }), self.receiver.device.clone());
        let builder = VarBuilder::from_backend(backend, self.dtype, device);
        Ok(if prefix.is_empty() { builder } else { builder.pp(prefix) })
    }

    /// The number of layers.
    pub fn len(&self) -> usize {
        self.layers.len()
    }

    /// Whether there are no layers.
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// Whether there is such a layer, and it stays on the device.
    pub fn is_resident(&self, index: usize) -> bool {
        self.schedule.is_resident(index)
    }

    /// Frees before it allocates, which is what keeps the budget.
    fn look_ahead(&mut self, index: usize) -> Result<()> {
        let wanted = self.schedule.wanted(index);
        for layer in mem::replace(&mut self.held, wanted.clone()) {
            if !wanted.contains(&layer) {
                self.layers[layer].place = Place::Host;
            }
        }
        wanted.into_iter().try_for_each(|layer| self.start(layer))
    }

    fn start(&mut self, index: usize) -> Result<()> {
        let (layer, schedule) = (&mut self.layers[index], &mut self.schedule);
        if matches!(layer.place, Place::Host) {
            let arrival =
                self.receiver.start(&layer.parked, |bytes, target| schedule.restore(bytes, target));
            layer.place = Place::Arriving(arrival?);
        }
        Ok(())
    }
}

impl Drop for Layers {
    fn drop(&mut self) {
        let _relaxed = Relaxed::for_any([&self.receiver.device]);
        self.layers.clear();
    }
}

impl Layer {
    /// After an error the layer is on the host again.
    fn finish(&mut self) -> Result<()> {
        self.place = match mem::replace(&mut self.place, Place::Host) {
            Place::Arriving(arrival) => Place::Device(arrival.finish()?),
            other => other,
        };
        Ok(())
    }
}

impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let streamed = (0..self.len()).filter(|&index| !self.is_resident(index)).count();
        f.debug_struct("Layers").field("len", &self.len()).field("streamed", &streamed).finish()
    }
}

/// The backend of one layer's builder.
struct Arrived<'a> {
    names: &'a Names,
    tensors: &'a [Tensor],
}

impl SimpleBackend for Arrived<'_> {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, on: &Device) -> Result<Tensor> {
        check_dims(name, self.tensors[self.names.position(name)?].dims(), &shape)?;
        self.get_unchecked(name, dtype, on)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, on: &Device) -> Result<Tensor> {
        let tensor = &self.tensors[self.names.position(name)?];
        let _relaxed = Relaxed::for_any([tensor.device(), on]);
        to_dtype(to_device(tensor, on)?, dtype)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.names.contains(name)
    }
}
