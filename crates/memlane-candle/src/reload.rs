//! New weights for a live model.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Error, Result, Tensor};
use memlane::checkpoint::TensorSlice;

use crate::capture::Relaxed;
use crate::dtype::has_elements;
use crate::files::Files;
use crate::host::Host;
use crate::part::{Part, check_shape};
use crate::transfers::make_ready;

/// Overwrites each of `tensors` with the stored tensor of its name, converted to its type.
///
/// The memory stays where it is, so every clone and view of a tensor sees the new values, as does a
/// captured CUDA graph, and no second copy of the model is made. The paths are as for
/// [`var_builder`](crate::var_builder); what else they hold is not read. Other threads must have
/// synchronized their work on the tensors, and must start none until this returns.
///
/// Build the model from this map, with its tensors already of the model's type and on its device. A
/// builder that converts a tensor gives the model a copy, which would keep the old values.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use candle_nn::VarBuilder;
///
/// # let folder = tempfile::tempdir()?;
/// # let [old, new] = ["old", "new"].map(|name| folder.path().join(name));
/// # Tensor::new(&[1_f32], &Device::Cpu)?.save_safetensors("weight", &old)?;
/// # Tensor::new(&[2_f32], &Device::Cpu)?.save_safetensors("weight", &new)?;
/// let device = Device::cuda_if_available(0)?;
/// let mut tensors = memlane_candle::load(&old, &device)?;
/// for tensor in tensors.values_mut() {
///     *tensor = tensor.to_dtype(DType::F32)?;
/// }
/// let weight = VarBuilder::from_tensors(tensors.clone(), DType::F32, &device).get(1, "weight")?;
/// memlane_candle::reload(&[&new], &tensors)?;
/// assert_eq!(weight.to_vec1::<f32>()?, [2.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// Before any tensor changes: those of `var_builder`, `CannotFindTensor`, `UnexpectedShape`,
/// `RequiresContiguous`, and `UnsupportedDTypeForOp` for the 4- and 6-bit types and `F8E8M0`. If a
/// file then fails or changes, the tensors may be part written.
pub fn reload(paths: &[impl AsRef<Path>], tensors: &HashMap<String, Tensor>) -> Result<()> {
    reload_from(&Files::open(paths)?, tensors)
}

fn reload_from(files: &Files, tensors: &HashMap<String, Tensor>) -> Result<()> {
    let _relaxed = Relaxed::unless_captured(tensors.values().map(Tensor::device))?;
    let mut pairs = Vec::with_capacity(tensors.len());
    for (name, tensor) in tensors {
        let whole = &files.tensors[files.position(name)?];
        pairs.push((checked(whole, tensor)?, tensor));
    }
    pairs.sort_by(|(a, _), (b, _)| place(a).cmp(&place(b)));
    #[cfg(feature = "cuda")]
    let pairs = crate::cuda::reload(pairs)?;
    let host = Host::default();
    for (slice, tensor) in pairs.iter().filter(|(_, tensor)| tensor.elem_count() > 0) {
        // On the host, since candle lacks the kernels to convert or copy several types on a card.
        let mut new = host.load(slice, &Device::Cpu)?;
        // candle's own conversion between these two never returns.
        if (new.dtype(), tensor.dtype()) == (DType::F8E4M3, DType::F64) {
            new = new.to_dtype(DType::F32)?;
        }
        let new = new.to_dtype(tensor.dtype())?;
        #[cfg(feature = "cuda")]
        if tensor.device().is_cuda() {
            crate::cuda::overwrite(tensor, &new)?;
            continue;
        }
        let new = new.to_device(tensor.device())?;
        tensor.flatten_all()?.slice_set(&new.flatten_all()?, 0, 0)?;
        make_ready(new)?;
    }
    Ok(())
}

fn place(slice: &TensorSlice) -> (&Path, u64) {
    (slice.info().path(), slice.info().file_range().start)
}

fn checked(whole: &TensorSlice, tensor: &Tensor) -> Result<TensorSlice> {
    let slice = Part { dtype: tensor.dtype(), shard: None }.cut(whole)?;
    check_shape(&slice, tensor.shape())?;
    let dtypes = [Some(tensor.dtype()), crate::dtype::to_candle(slice.dtype())];
    if let Some(dtype) = dtypes.into_iter().flatten().find(|&dtype| !has_elements(dtype)) {
        return Err(Error::UnsupportedDTypeForOp(dtype, "reload").bt());
    }
    if !tensor.is_contiguous() {
        return Err(Error::RequiresContiguous { op: "reload" }.bt());
    }
    Ok(slice)
}
