//! What parking and restoring need of a card.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use candle_core::cuda::cudarc::driver::{DevicePtr, DevicePtrMut};
use candle_core::{CudaDevice, CudaStorage, DType, Result, Storage};
use memlane::Stream;
use memlane::offload::Parked;

use super::storage::{allocate, bytes, bytes_mut};
use crate::error::from_card;

/// memlane's side of candle's stream.
pub(crate) fn borrow_stream(card: &CudaDevice) -> Result<Stream> {
    let stream = card.cuda_stream();
    memlane_cudarc::context(stream.context())
        .and_then(|context| memlane_cudarc::borrow_stream(&context, &stream))
        .map_err(from_card)
}

/// Parks a range of a storage's bytes, or all of them.
pub(crate) fn park(storage: &CudaStorage, range: Option<Range<usize>>) -> Result<Parked<u8>> {
    let whole = bytes(storage);
    park_slice(&whole.slice(range.unwrap_or(0..whole.len())), &storage.device)
}

/// Parks the host's bytes by way of the card, which packs them.
pub(crate) fn park_bytes(bytes: &[u8], card: &CudaDevice) -> Result<Parked<u8>> {
    park_slice(&memlane_cudarc::from_slice(&card.cuda_stream(), bytes).map_err(from_card)?, card)
}

/// It waits for the copy, since another thread may free the source on a stream of its own.
fn park_slice(source: &impl DevicePtr<u8>, card: &CudaDevice) -> Result<Parked<u8>> {
    let parked = memlane_cudarc::borrow(&card.cuda_stream(), source, |stream, view| {
        let parked = Parked::new(stream, &view);
        stream.synchronize().and(parked)
    });
    parked.and_then(|parked| parked).map_err(from_card)
}

/// New storage on candle's stream, and its address.
///
/// # Safety
/// No byte is read before it is written.
pub(crate) unsafe fn allocate_with_address(
    dtype: DType,
    bytes: usize,
    card: &CudaDevice,
) -> Result<(Storage, *mut c_void)> {
    // SAFETY: the caller's promise.
    let mut storage = unsafe { allocate(dtype, bytes, card) }?;
    let address = bytes_mut(&mut storage).device_ptr_mut(&card.cuda_stream()).0;
    Ok((Storage::Cuda(storage), ptr::with_exposed_provenance_mut(address as usize)))
}
