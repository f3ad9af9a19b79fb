//! Saving tensors as safetensors.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Error, Result, Tensor};

use crate::capture::Relaxed;
use crate::dtype::has_elements;

/// `candle_core::safetensors::save`. Tensors on a card go to the file through a bounded amount of
/// pinned memory, and a reader sees the old file or the new one. No other thread may change a
/// tensor in place meanwhile.
///
/// If any tensor is on a card, the call holds a copy of each that is strided or on the host. As in
/// candle, a symbolic link is replaced and not followed; that save is candle's own, at its speed.
///
/// ```
/// use std::collections::HashMap;
///
/// use candle_core::{Device, Tensor};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// let device = Device::cuda_if_available(0)?;
/// let tensors = HashMap::from([("bias".to_owned(), Tensor::new(&[1_u32, 2], &device)?)]);
/// memlane_candle::save(&tensors, &path)?;
/// assert_eq!(memlane_candle::load(&path, &device)?["bias"].to_vec1::<u32>()?, [1, 2]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// `SafeTensor` if the file cannot be written. `UnsupportedDTypeForOp` for the 4- and 6-bit types
/// and `F8E8M0`, on which candle panics.
pub fn save(tensors: &HashMap<String, Tensor>, path: impl AsRef<Path>) -> Result<()> {
    if let Some(tensor) = tensors.values().find(|tensor| !has_elements(tensor.dtype())) {
        return Err(Error::UnsupportedDTypeForOp(tensor.dtype(), "save").bt());
    }
    let _relaxed = Relaxed::unless_captured(tensors.values().map(Tensor::device))?;
    #[cfg(feature = "cuda")]
    if tensors.values().any(|tensor| tensor.device().is_cuda()) {
        let path = path.as_ref();
        // To memlane's writer these mean a model's folder, an index, another format, and the link's
        // target. candle replaces a link, which spares the file in a download cache.
        let has = |ending| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(ending));
        if !(path.is_dir() || has("json") || has("gguf") || path.is_symlink()) {
            return crate::cuda::save(tensors, path);
        }
        // candle panics on a view that it has no kernel to gather.
        let gather = |(name, tensor)| Ok((name, crate::transfers::contiguous(tensor)?));
        let gathered = tensors.iter().map(gather).collect::<Result<HashMap<_, _>>>()?;
        return candle_core::safetensors::save(&gathered, path);
    }
    candle_core::safetensors::save(tensors, path)
}
