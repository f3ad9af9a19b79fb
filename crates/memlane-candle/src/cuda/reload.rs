//! Loading into tensors that are already on a card.

use std::collections::BTreeMap;
use std::ptr;

use candle_core::backend::BackendStorage;
use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::DevicePtr;
use candle_core::{Device, Layout, Result, Storage, Tensor};
use memlane::checkpoint::TensorSlice;
use memlane::interop;

use super::load::load_and_wait;
use super::storage::bytes;
use crate::dtype::from_candle;
use crate::error::from_card;
use crate::host;

type Pair<'a> = (TensorSlice, &'a Tensor);

/// Fills the tensors that memlane can fill, as one job for each device, and returns the others.
/// Each tensor is contiguous, and of its slice's shape.
pub(crate) fn reload(pairs: Vec<Pair<'_>>) -> Result<Vec<Pair<'_>>> {
    let (mut jobs, mut others) = (Vec::<(&Device, Vec<Pair<'_>>)>::new(), Vec::new());
    for (slice, tensor) in pairs {
        let converted = from_candle(tensor.dtype()).and_then(|dtype| slice.convert(dtype).ok());
        let Some(converted) = converted.filter(|it| tensor.device().is_cuda() && it.bytes() > 0)
        else {
            others.push((slice, tensor));
            continue;
        };
        match jobs.iter_mut().find(|(device, _)| device.same_device(tensor.device())) {
            Some((_, job)) => job.push((converted, tensor)),
            None => jobs.push((tensor.device(), vec![(converted, tensor)])),
        }
    }
    for (device, job) in jobs {
        others.extend(reload_on(device, job)?);
    }
    Ok(others)
}

/// Returns the tensors that share memory with an earlier one, as tied weights do.
fn reload_on<'a>(device: &Device, pairs: Vec<Pair<'a>>) -> Result<Vec<Pair<'a>>> {
    let card = device.as_cuda_device()?;
    // The locks keep each storage's memory allocated until the end.
    let locks: Vec<_> = pairs.iter().map(|&(_, tensor)| tensor.storage_and_layout()).collect();
    let (mut loads, mut shared) = (Vec::new(), Vec::new());
    let mut ends_by_start = BTreeMap::new();
    for ((slice, tensor), (storage, layout)) in pairs.into_iter().zip(&locks) {
        let start = address_of(storage, layout, slice.bytes() as usize);
        let end = start + slice.bytes();
        if ends_by_start.range(..end).next_back().is_some_and(|(_, &earlier)| earlier > start) {
            shared.push((slice, tensor));
        } else {
            ends_by_start.insert(start, end);
            loads.push((slice, start));
        }
    }
    // SAFETY: the ranges lie apart, and in storages that are locked.
    unsafe { load_and_wait(card, loads) }.map(|()| shared)
}

/// Where a contiguous tensor on a card starts. It panics unless the storage has `len` bytes from there.
fn address_of(storage: &Storage, layout: &Layout, len: usize) -> u64 {
    let Storage::Cuda(storage) = storage else { unreachable!("the tensor is on a card") };
    let offset = layout.start_offset() * storage.dtype().size_in_bytes();
    bytes(storage).slice(offset..offset + len).device_ptr(&storage.device.cuda_stream()).0
}

/// Gives a contiguous tensor on a card the values of `new`, which is the whole of a storage on the host,
/// of the same type and size.
pub(crate) fn overwrite(tensor: &Tensor, new: &Tensor) -> Result<()> {
    let ((storage, layout), (new, _)) = (tensor.storage_and_layout(), new.storage_and_layout());
    let Storage::Cpu(new) = &*new else { unreachable!("the new values are on the host") };
    let new = &host::bytes(new)[..tensor.elem_count() * tensor.dtype().size_in_bytes()];
    let memory = ptr::with_exposed_provenance_mut(address_of(&storage, layout, new.len()) as usize);
    let card = tensor.device().as_cuda_device()?;
    let ours = super::borrow_stream(card)?;
    // SAFETY: the range lies in a storage that is locked, and is ordered as for `load_and_wait`.
    let started = unsafe {
        interop::with_memory(&ours, memory, new.len(), |mut to| ours.upload(new, &mut to))
    };
    started.and_then(|upload| upload).map_err(from_card)?;
    card.cuda_stream().synchronize().w()
}
