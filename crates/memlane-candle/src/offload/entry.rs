//! One parked tensor.

#![forbid(unsafe_code)]

use candle_core::{DType, Device, Error, Result, Shape, Storage, Tensor};
use memlane::DeviceBuffer;
use memlane::offload::Parked;

use crate::dtype::has_elements;
use crate::error::from_memlane;
use crate::host::{self, Host};
use crate::transfers::contiguous;

pub(super) struct Entry {
    pub(super) dtype: DType,
    pub(super) shape: Shape,
    /// The whole storage of a contiguous tensor.
    pub(super) bytes: Parked<u8>,
}

impl Entry {
    /// Returns once the copy is complete. A tensor that is on no card is parked for `device`.
    pub(super) fn park(tensor: &Tensor, device: &Device, host: &Host) -> Result<Self> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().clone());
        let mut tensor = tensor.detach();
        let range = if has_elements(dtype) {
            tensor = contiguous(&tensor)?;
            let (start, size) = (tensor.layout().start_offset(), dtype.size_in_bytes());
            Some(start * size..(start + shape.elem_count()) * size)
        } else if tensor.is_contiguous() && tensor.layout().start_offset() == 0 {
            None
        } else {
            return Err(Error::RequiresContiguous { op: "park" }.bt());
        };
        let bytes = match &*tensor.storage_and_layout().0 {
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => crate::cuda::park(storage, range)?,
            Storage::Cpu(storage) => {
                let whole = host::bytes(storage);
                park_bytes(range.map_or(whole, |range| &whole[range]), device, host)?
            }
            _ => return Self::park(&tensor.to_device(&Device::Cpu)?, device, host),
        };
        Ok(Self { dtype, shape, bytes })
    }
}

fn park_bytes(bytes: &[u8], device: &Device, host: &Host) -> Result<Parked<u8>> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(card) => crate::cuda::park_bytes(bytes, card),
        _ => {
            let context = host.context()?;
            let parked = DeviceBuffer::from_slice(context, bytes)
                .and_then(|copy| Parked::new(context, &copy))
                .and_then(|parked| context.stream().synchronize().map(|()| parked));
            parked.map_err(from_memlane)
        }
    }
}
