//! Moving tensors between the host and a card, through the cudarc adapter.

use std::ops::Range;
use std::slice;

use bytemuck::Pod;
use candle_core::backend::BackendStorage;
use candle_core::cuda::WrapErr;
use candle_core::{
    CpuStorage, CpuStorageRef, CudaDevice, CudaStorage, DType, Device, Result, Shape, Storage,
    Tensor,
};

use super::storage::{allocate, bytes, bytes_mut};
use crate::dtype::has_elements;
use crate::error::from_card;
use crate::host::{self, Words};
use crate::window::Window;

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD: usize = 2;
/// A storage of up to this many bytes is candle's to download, since memlane would add nothing.
const MAX_SHORT_DOWNLOAD: usize = 256 << 10;

/// Waits until every thread sees what this one has started on `card`. If they all share its stream,
/// they already do.
pub(crate) fn make_ready(card: &CudaDevice) -> Result<()> {
    let stream = card.cuda_stream();
    if stream.cu_stream().addr() == PER_THREAD { stream.synchronize().w() } else { Ok(()) }
}

/// The type and the bytes of either kind of host storage.
macro_rules! host_bytes {
    ($kind:ident, $storage:expr) => {
        host_bytes!($kind, $storage; U8 U32 I16 I32 I64 BF16 F16 F32 F64 F8E4M3 F6E2M3 F6E3M2 F4 F8E8M0)
    };
    ($kind:ident, $storage:expr; $($variant:ident)*) => {
        match $storage {
            $($kind::$variant(data) => {
                // SAFETY: no element type has padding, and the bytes are borrowed as the elements are.
                (DType::$variant, unsafe { slice::from_raw_parts(data.as_ptr().cast::<u8>(), size_of_val(&data[..])) })
            })*
        }
    };
}

/// `None` where the move is left to candle.
pub(crate) fn to_device(tensor: &Tensor, device: &Device) -> Result<Option<Tensor>> {
    // Only candle can record the move for the backward pass.
    if tensor.track_op() || !has_elements(tensor.dtype()) {
        return Ok(None);
    }
    let (dtype, size) = (tensor.dtype(), tensor.dtype().size_in_bytes());
    let in_bytes = |window: &Window| window.range.start * size..window.range.end * size;
    let (storage, layout) = tensor.storage_and_layout();
    let (window, base) = match (&*storage, device) {
        (Storage::Cpu(storage), Device::Cuda(card)) => {
            let (_, data) = host_bytes!(CpuStorage, storage);
            let Some(window) = Window::of(layout, data.len() / size) else { return Ok(None) };
            let base = Storage::Cuda(upload_bytes(dtype, &data[in_bytes(&window)], card)?);
            (window, base)
        }
        (Storage::Cuda(storage), Device::Cpu) if bytes(storage).len() > MAX_SHORT_DOWNLOAD => {
            let len = bytes(storage).len() / size;
            let Some(window) = Window::of(layout, len) else { return Ok(None) };
            let base = Storage::Cpu(host::storage(dtype, (storage, in_bytes(&window)))?);
            (window, base)
        }
        _ => return Ok(None),
    };
    window.view(host::tensor(base, window.base_shape())).map(Some)
}

/// `data` has the elements of `shape`.
pub(crate) fn upload(data: CpuStorageRef<'_>, shape: Shape, card: &CudaDevice) -> Result<Tensor> {
    let (dtype, data) = host_bytes!(CpuStorageRef, data);
    Ok(host::tensor(Storage::Cuda(upload_bytes(dtype, data, card)?), shape))
}

fn upload_bytes(dtype: DType, data: &[u8], card: &CudaDevice) -> Result<CudaStorage> {
    // SAFETY: the storage is returned only once every byte has been written.
    let mut storage = unsafe { allocate(dtype, data.len(), card) }?;
    memlane_cudarc::upload(&card.cuda_stream(), data, &mut bytes_mut(&mut storage))
        .map_err(from_card)?;
    make_ready(card).map(|()| storage)
}

/// `tensor` with no gaps, on its own device if candle can gather its type there, or else on the host.
pub(super) fn contiguous(tensor: &Tensor) -> Result<Tensor> {
    let tensor = tensor.detach();
    if tensor.elem_count() == 0 {
        return Tensor::zeros(tensor.shape(), tensor.dtype(), &Device::Cpu);
    }
    tensor.contiguous().or_else(|_| crate::to_device(&tensor, &Device::Cpu)?.contiguous())
}

/// The elements of a tensor on a card, in row-major order.
pub(crate) fn download_flat(tensor: &Tensor) -> Result<CpuStorage> {
    let tensor = contiguous(tensor)?;
    let (storage, layout) = tensor.storage_and_layout();
    match &*storage {
        Storage::Cuda(storage) => {
            let size = tensor.dtype().size_in_bytes();
            let start = layout.start_offset() * size;
            host::storage(tensor.dtype(), (storage, start..start + tensor.elem_count() * size))
        }
        // A copy that was gathered just now, so it holds nothing else.
        Storage::Cpu(storage) => storage.try_clone(layout),
        Storage::Metal(_) => unreachable!("the tensor was on a card"),
    }
}

/// A range of a storage's bytes.
impl Words for (&CudaStorage, Range<usize>) {
    fn into_words<W: Pod>(self) -> Result<Vec<W>> {
        let (storage, range) = self;
        let (whole, len) = (bytes(storage), range.len() / size_of::<W>());
        let part = whole.slice(range);
        // SAFETY: any bytes are a `W`, and the range starts at an element of its size.
        let words = unsafe { part.transmute::<W>(len) }.expect("the range holds that many");
        memlane_cudarc::to_vec(&storage.device.cuda_stream(), &words).map_err(from_card)
    }
}
