//! Moving tensors between the host and a device.

#![forbid(unsafe_code)]

use candle_core::shape::ShapeWithOneHole;
use candle_core::{DType, Device, Error, Result, Tensor, WithDType};

use crate::capture::Relaxed;

/// `Tensor::to_device`, with memlane's transfers between the host and a card.
///
/// The result has the same shape and type, and a view stays a view. Other pairs of devices, and
/// tensors that track gradients, go through candle's own call.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let columns = Tensor::new(&[[1_f32, 2.0], [3.0, 4.0]], &Device::Cpu)?.t()?;
/// let moved = memlane_candle::to_device(&columns, &Device::cuda_if_available(0)?)?;
/// assert_eq!(memlane_candle::to_vec::<f32>(&moved)?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// `Cuda` if the card has no room or fails. `Msg` if its stream is being captured.
pub fn to_device(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    if tensor.device().same_device(device) {
        return Ok(tensor.clone());
    }
    let _relaxed = Relaxed::unless_captured([tensor.device(), device])?;
    #[cfg(feature = "cuda")]
    if let Some(moved) = crate::cuda::to_device(tensor, device)? {
        return Ok(moved);
    }
    make_ready(tensor.to_device(device)?)
}

/// `Tensor::from_slice`, with memlane's upload to a card.
///
/// ```
/// let device = candle_core::Device::cuda_if_available(0)?;
/// let tensor = memlane_candle::from_slice(&[1_u32, 2, 3, 4], ((), 2), &device)?;
/// assert_eq!(tensor.to_vec2::<u32>()?, [[1, 2], [3, 4]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// `ShapeMismatch` unless the shape has as many elements as `data`, or as for [`to_device`].
pub fn from_slice<T: WithDType>(
    data: &[T],
    shape: impl ShapeWithOneHole,
    device: &Device,
) -> Result<Tensor> {
    let shape = shape.into_shape(data.len())?;
    if shape.elem_count() != data.len() {
        return Err(Error::ShapeMismatch { buffer_size: data.len(), shape }.bt());
    }
    let _relaxed = Relaxed::unless_captured([device])?;
    #[cfg(feature = "cuda")]
    if let Device::Cuda(card) = device {
        return crate::cuda::upload(T::cpu_storage_ref(data), shape, card);
    }
    Tensor::from_slice(data, shape, device)
}

/// The elements of a tensor of any rank and layout, in row-major order: candle's `flatten_all` and
/// `to_vec1`. See [`to_device`] for an example.
///
/// # Errors
/// `UnexpectedDType` unless `T` is the tensor's type, or as for [`to_device`].
#[doc(alias = "to_vec1")]
pub fn to_vec<T: WithDType>(tensor: &Tensor) -> Result<Vec<T>> {
    if tensor.dtype() != T::DTYPE {
        let (expected, got) = (T::DTYPE, tensor.dtype());
        return Err(Error::UnexpectedDType { msg: "unexpected dtype", expected, got }.bt());
    }
    let _relaxed = Relaxed::unless_captured([tensor.device()])?;
    #[cfg(feature = "cuda")]
    if tensor.device().is_cuda() {
        return T::cpu_storage_data(crate::cuda::download_flat(tensor)?);
    }
    tensor.flatten_all()?.to_vec1()
}

/// `tensor` with no gaps, on its own device if candle can gather its type there, or else on the host.
pub(crate) fn contiguous(tensor: &Tensor) -> Result<Tensor> {
    let tensor = tensor.detach();
    if tensor.elem_count() == 0 {
        return Tensor::zeros(tensor.shape(), tensor.dtype(), &Device::Cpu);
    }
    tensor.contiguous().or_else(|_| to_device(&tensor, &Device::Cpu)?.contiguous())
}

/// Converts a tensor that is ready for any thread into one that is too.
pub(crate) fn to_dtype(tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype { Ok(tensor) } else { make_ready(tensor.to_dtype(dtype)?) }
}

/// [`to_dtype`], tried again after `make_room`, since it may only have lacked memory.
pub(crate) fn to_dtype_with_room(
    tensor: Tensor,
    dtype: DType,
    make_room: impl FnOnce(),
) -> Result<Tensor> {
    to_dtype(tensor.clone(), dtype).or_else(|_| {
        make_room();
        to_dtype(tensor, dtype)
    })
}

/// Waits until any thread can use a tensor that this thread has just made.
pub(crate) fn make_ready(tensor: Tensor) -> Result<Tensor> {
    #[cfg(feature = "cuda")]
    if let Device::Cuda(card) = tensor.device() {
        crate::cuda::make_ready(card)?;
    }
    #[cfg(not(feature = "cuda"))]
    if tensor.device().is_cuda() {
        tensor.device().synchronize()?;
    }
    Ok(tensor)
}
