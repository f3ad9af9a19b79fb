//! Loading many tensors as one job, on candle's own stream.

use candle_core::cuda::WrapErr;
use candle_core::quantized::QStorage;
use candle_core::quantized::cuda::QCudaStorage;
use candle_core::{CudaDevice, Result, Storage, Tensor};
use memlane::checkpoint::TensorSlice;
use memlane::{FileLoader, Stream, interop};

use super::storage::{allocate, bytes_mut};
use crate::dtype::{to_candle, to_ggml};
use crate::error::from_card;
use crate::host;

/// The slices are of types that candle has.
pub(crate) fn load(slices: &[TensorSlice], card: &CudaDevice) -> Result<Vec<Tensor>> {
    let room = |slice: &TensorSlice| {
        let dtype = to_candle(slice.dtype()).expect("the type has been checked");
        // SAFETY: the storage is returned only once every byte has been written.
        unsafe { allocate(dtype, usize::try_from(slice.bytes())?, card) }
    };
    let mut storages = slices.iter().map(room).collect::<Result<Vec<_>>>()?;
    let pairs = slices.iter().cloned().zip(storages.iter_mut().map(bytes_mut));
    memlane_cudarc::FileLoader::new(&card.cuda_stream())
        .load_slices_into(pairs)
        .map_err(from_card)?;
    let tensor =
        |(slice, storage): (&TensorSlice, _)| host::tensor(Storage::Cuda(storage), slice.shape());
    Ok(slices.iter().zip(storages).map(tensor).collect())
}

pub(crate) fn load_quantized(slices: &[TensorSlice], card: &CudaDevice) -> Result<Vec<QStorage>> {
    let (mut storages, mut loads) = (Vec::new(), Vec::new());
    for slice in slices {
        // Only candle can make this storage, which it pads with zeros that its kernels read.
        let storage =
            QCudaStorage::zeros(card, slice.shape().iter().product(), to_ggml(slice.info())?)?;
        assert_eq!(storage.storage_size_in_bytes() as u64, slice.bytes());
        loads.push((slice.clone(), storage.device_ptr()?.addr() as u64));
        storages.push(QStorage::Cuda(storage));
    }
    // SAFETY: each storage is new, of its slice's size, and kept until the end.
    unsafe { load_and_wait(card, loads) }.map(|()| storages)
}

/// [`load_at`] on candle's stream, for memory of which candle gives no mutable view.
///
/// # Safety
/// Each address is of `card`, has room for its slice, overlaps no other, and outlasts this call.
pub(super) unsafe fn load_and_wait(
    card: &CudaDevice,
    loads: Vec<(TensorSlice, u64)>,
) -> Result<()> {
    let ours = super::borrow_stream(card)?;
    // SAFETY: the caller's promise. This thread's work on the memory is on this stream. Another
    // thread's may not be, and can then read a mixture of values, as with candle's in-place calls.
    unsafe { load_at(&ours, loads) }.map_err(from_card)?;
    card.cuda_stream().synchronize().w()
}

/// Loads each slice at its device address, as one job on `stream`.
///
/// # Safety
/// Each address has room for its slice and overlaps no other. `stream` orders that memory's other
/// uses and its freeing.
pub(super) unsafe fn load_at(
    stream: &Stream,
    loads: Vec<(TensorSlice, u64)>,
) -> memlane::Result<()> {
    let memory = |(slice, address): &(TensorSlice, u64)| {
        (std::ptr::with_exposed_provenance_mut(*address as usize), slice.bytes() as usize)
    };
    let memories: Vec<_> = loads.iter().map(memory).collect();
    let slices = loads.into_iter().map(|(slice, _)| slice);
    // SAFETY: the caller's promise.
    unsafe {
        interop::with_memories(stream, &memories, |targets| {
            FileLoader::new(stream).load_slices_into(slices.zip(targets))
        })
    }?
}
