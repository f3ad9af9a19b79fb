//! Loading a whole checkpoint.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Device, Result, Tensor};
use memlane::checkpoint::{Checkpoint, TensorSlice};

use crate::capture::Relaxed;
use crate::dtype::check_loadable;
use crate::error::from_memlane;
use crate::files::slices;
use crate::host::Host;
use crate::transfers::make_ready;

/// `candle_core::safetensors::load`, which also takes an index or a model's folder. For a card, the
/// host never holds the file. See [`save`](crate::save()) for an example.
///
/// # Errors
/// `Io` for a file that cannot be read, `SafeTensor` for one that is damaged or changes meanwhile,
/// and `UnsupportedSafeTensorDtype` before anything is loaded.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<HashMap<String, Tensor>> {
    load_all(path.as_ref(), device)
}

fn load_all(path: &Path, device: &Device) -> Result<HashMap<String, Tensor>> {
    let _relaxed = Relaxed::unless_captured([device])?;
    let slices = slices(&Checkpoint::open(path).map_err(from_memlane)?)?;
    slices.iter().try_for_each(|slice| check_loadable(slice.info()))?;
    let name = |slice: &TensorSlice| slice.info().name().to_owned();
    let mut tensors = HashMap::with_capacity(slices.len());
    #[cfg(feature = "cuda")]
    let slices = match device {
        Device::Cuda(card) => {
            let is_as_stored = |it: &TensorSlice| crate::dtype::to_candle(it.dtype()).is_some();
            let (as_stored, widened): (Vec<_>, Vec<_>) = slices.into_iter().partition(is_as_stored);
            tensors.extend(as_stored.iter().map(name).zip(crate::cuda::load(&as_stored, card)?));
            widened
        }
        _ => slices,
    };
    let host = Host::default();
    for slice in &slices {
        tensors.insert(name(slice), make_ready(host.load(slice, device)?)?);
    }
    Ok(tensors)
}
