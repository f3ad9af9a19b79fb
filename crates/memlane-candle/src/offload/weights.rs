//! Parking a model, from tensors or from files.

#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use candle_core::{DType, Device, Error, Result, Tensor};
use candle_nn::VarBuilder;
use memlane::checkpoint::TensorSlice;

use super::Layers;
use super::builder::Restoring;
use super::contents::Contents;
use super::entry::Entry;
use crate::capture::Relaxed;
use crate::dtype::check_loadable;
use crate::error::from_memlane;
use crate::files::Files;
use crate::host::Host;
use crate::part::Part;

/// A model's weights in pinned host memory, packed losslessly where that pays.
///
/// They take no device memory, and give a [builder](Self::var_builder) for the whole model, or one
/// for [each layer in turn](Self::layers), any number of times. A clone shares the memory.
///
/// ```
/// use std::collections::HashMap;
///
/// use candle_core::{DType, Device, Tensor};
/// use memlane_candle::ParkedWeights;
///
/// let device = Device::cuda_if_available(0)?;
/// let tensors = HashMap::from([("norm.weight".to_owned(), Tensor::new(&[1_f32, 2.0], &device)?)]);
/// let parked = ParkedWeights::new(&tensors, &device)?;
/// drop(tensors); // another model can have the device
///
/// let builder = parked.var_builder(DType::F32, &device);
/// assert_eq!(builder.pp("norm").get(2, "weight")?.to_vec1::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone)]
pub struct ParkedWeights(Arc<Contents>);

impl ParkedWeights {
    /// Copies `tensors`, which may be of any type and layout, on any devices, and stay as they are. No
    /// other thread may change one in place meanwhile.
    ///
    /// `device` is where the model will run. A card pins and packs the tensors that are on the host,
    /// and needs room for one at a time.
    ///
    /// # Errors
    /// `Cuda`, or `Wrapped` on other devices, if the host or the card has no room. `RequiresContiguous`
    /// for a view of a 4- or 6-bit type or of `F8E8M0`, which candle cannot copy.
    pub fn new(tensors: &HashMap<String, Tensor>, device: &Device) -> Result<Self> {
        let _relaxed =
            Relaxed::unless_captured(tensors.values().map(Tensor::device).chain([device]))?;
        let (host, mut parked, mut by_id) = (Host::default(), Vec::new(), HashMap::new());
        for (name, tensor) in tensors {
            // Tied weights are parked once.
            let entry = match by_id.remove(&tensor.id()) {
                Some(entry) => entry,
                None => Arc::new(Entry::park(tensor, device, &host)?),
            };
            by_id.insert(tensor.id(), Arc::clone(&entry));
            parked.push((name.clone(), entry));
        }
        Self::finish(Contents::new(parked, HashMap::new()), &host)
    }

    /// Parks a checkpoint's tensors one by one, so `device` needs room for only the largest. The paths
    /// are as for [`var_builder`](crate::var_builder). See [`Layers`] for an example.
    ///
    /// With `floats`, tensors that are stored as `F32`, `F16` or `BF16` are parked as that one of the
    /// three. That spares a builder of that type a conversion each time.
    ///
    /// # Errors
    /// Those of `var_builder` and of [`Self::new`]. `UnsupportedDTypeForOp` for any other `floats`.
    pub fn load(
        paths: &[impl AsRef<Path>],
        floats: Option<DType>,
        device: &Device,
    ) -> Result<Self> {
        if let Some(dtype) =
            floats.filter(|it| !matches!(it, DType::F32 | DType::F16 | DType::BF16))
        {
            return Err(Error::UnsupportedDTypeForOp(dtype, "park").bt());
        }
        Self::from_slices(Files::open(paths)?.tensors, floats, device)
    }

    fn from_slices(slices: Vec<TensorSlice>, floats: Option<DType>, on: &Device) -> Result<Self> {
        let _relaxed = Relaxed::unless_captured([on])?;
        let (host, mut parked, mut unsupported) = (Host::default(), Vec::new(), HashMap::new());
        for slice in slices {
            let name = slice.info().name().to_owned();
            if let Err(Error::UnsupportedSafeTensorDtype(dtype)) = check_loadable(slice.info()) {
                unsupported.insert(name, dtype);
                continue;
            }
            let slice = match floats {
                Some(dtype) => Part { dtype, shard: None }.cut_and_convert(&slice)?,
                None => check_loadable(slice.info()).map(|()| slice)?,
            };
            let tensor = match on {
                #[cfg(feature = "cuda")]
                Device::Cuda(card) if crate::dtype::to_candle(slice.dtype()).is_some() => {
                    crate::cuda::load(&[slice], card)?.remove(0)
                }
                _ => host.load(&slice, &Device::Cpu)?,
            };
            parked.push((name, Arc::new(Entry::park(&tensor, on, &host)?)));
        }
        Self::finish(Contents::new(parked, unsupported), &host)
    }

    fn finish(contents: Contents, host: &Host) -> Result<Self> {
        // The entries keep the context, and would keep its cache of plain copies with it.
        host.context()?.trim().map_err(from_memlane)?;
        Ok(Self(Arc::new(contents)))
    }

    /// A builder that restores each tensor that it is asked for, and [those that it expects
    /// next](crate#loading-ahead). It gives what `VarBuilder::from_tensors` would have given, made
    /// contiguous, and its calls fail as that one's do.
    #[must_use]
    pub fn var_builder(&self, dtype: DType, device: &Device) -> VarBuilder<'static> {
        let backend = Box::new(Restoring::new(Arc::clone(&self.0)));
        VarBuilder::from_backend(backend, dtype, device.clone())
    }

    /// Streams layers through `budget_bytes` of `device`'s memory, and starts to bring the first ones in.
    ///
    /// A layer is the tensors under a prefix, such as `model.layers.7`, and `prefixes` are in the order
    /// of a pass. A budget of twice the largest layer lets moving overlap computing. Drop `self` to free
    /// the host's copies of all but the layers that stream.
    ///
    /// # Errors
    /// `CannotFindTensor` for a prefix with no tensor. `Msg` if the budget does not hold the largest
    /// layer, with each tensor rounded up to 256 bytes. `Cuda` if the card has no room.
    pub fn layers(
        &self,
        prefixes: impl IntoIterator<Item = impl ToString>,
        budget_bytes: usize,
        dtype: DType,
        device: &Device,
    ) -> Result<Layers> {
        let layers = prefixes.into_iter().map(|prefix| {
            let prefix = prefix.to_string();
            self.0.under(&prefix).map(|contents| (prefix, contents))
        });
        Layers::new(layers.collect::<Result<_>>()?, budget_bytes, dtype, device)
    }

    /// The host memory that the weights take. It is never more than their own size.
    pub fn stored_bytes(&self) -> usize {
        let mut seen = HashSet::new();
        let entries = self.0.entries.iter().filter(|entry| seen.insert(Arc::as_ptr(entry)));
        entries.map(|entry| entry.bytes.stored_bytes()).sum()
    }
}

impl fmt::Debug for ParkedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParkedWeights")
            .field("tensors", &self.0.entries.len())
            .field("stored_bytes", &self.stored_bytes())
            .finish()
    }
}
