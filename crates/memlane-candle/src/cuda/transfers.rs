//! Moving tensors between the host and a card, through the cudarc adapter.

use std::ops::Range;

use bytemuck::Pod;
use candle_core::backend::BackendStorage;
use candle_core::cuda::WrapErr;
use candle_core::{
    CpuStorage, CpuStorageRef, CudaDevice, CudaStorage, DType, Device, Result, Shape, Storage,
    Tensor,
};
use memlane::{Memory, MemoryType};

use super::storage::{adopt, allocate, bytes, bytes_mut};
use crate::dtype::has_elements;
use crate::error::from_card;
use crate::host::{self, Words};
use crate::transfers::contiguous;
use crate::window::Window;

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD: usize = 2;
/// A storage of up to this many bytes is candle's to download, since memlane would add nothing.
const MAX_SHORT_DOWNLOAD: usize = 256 << 10;
/// An upload of up to this many bytes does not wait for the thread's earlier work. It cannot reuse memory
/// that is freed behind that work either, which for longer ones would add up.
const MAX_SHORT_UPLOAD: usize = 256 << 10;

fn is_per_thread(card: &CudaDevice) -> bool {
    card.cuda_stream().cu_stream().addr() == PER_THREAD
}

/// Waits until every thread sees what this one has started on `card`. If they all share its stream,
/// they already do.
pub(crate) fn make_ready(card: &CudaDevice) -> Result<()> {
    if is_per_thread(card) { card.cuda_stream().synchronize().w() } else { Ok(()) }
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
            let data = host::bytes(storage);
            let Some(window) = Window::of(layout, data.len() / size) else { return Ok(None) };
            let base = upload_bytes(dtype, &data[in_bytes(&window)], window.base_shape(), card)?;
            (window, base)
        }
        (Storage::Cuda(storage), Device::Cpu) if bytes(storage).len() > MAX_SHORT_DOWNLOAD => {
            let len = bytes(storage).len() / size;
            let Some(window) = Window::of(layout, len) else { return Ok(None) };
            let storage = Storage::Cpu(host::storage(dtype, (storage, in_bytes(&window)))?);
            let base = host::tensor(storage, window.base_shape());
            (window, base)
        }
        _ => return Ok(None),
    };
    window.view(base).map(Some)
}

/// `data` has the elements of `shape`.
pub(crate) fn upload(data: CpuStorageRef<'_>, shape: Shape, card: &CudaDevice) -> Result<Tensor> {
    let (dtype, data) = host::typed_bytes(data);
    upload_bytes(dtype, data, shape, card)
}

fn upload_bytes(dtype: DType, data: &[u8], shape: Shape, card: &CudaDevice) -> Result<Tensor> {
    // Any but a pageable slice is the adapter's, which never copies through a leaked registration.
    if data.len() <= MAX_SHORT_UPLOAD
        && is_per_thread(card)
        && data.memory_type() == MemoryType::Host
    {
        return upload_aside(dtype, data, shape, card);
    }
    // SAFETY: the storage is returned only once every byte has been written.
    let mut storage = unsafe { allocate(dtype, data.len(), card) }?;
    memlane_cudarc::upload(&card.cuda_stream(), data, &mut bytes_mut(&mut storage))
        .map_err(from_card)?;
    make_ready(card).map(|()| host::tensor(Storage::Cuda(storage), shape))
}

/// Uploads on a side stream, where the wait that makes it ready for any thread is for the copy alone.
///
/// The device could do the waiting instead, through the legacy stream or `cuCtxWaitEvent`. Either is about
/// as fast as candle's upload, but ends another thread's graph capture with an error.
fn upload_aside(dtype: DType, data: &[u8], shape: Shape, card: &CudaDevice) -> Result<Tensor> {
    // SAFETY: the tensor is neither used nor dropped before the wait below.
    let side =
        unsafe { memlane_cudarc::side_stream(card.cuda_stream().context()) }.map_err(from_card)?;
    let memory = side.clone_htod(data).w()?;
    // Made while the bytes travel, which hides that time.
    let tensor = adopt(memory, dtype, card).map(|it| host::tensor(Storage::Cuda(it), shape));
    side.synchronize().w().and(tensor)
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
