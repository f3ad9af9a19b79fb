//! Saving tensors of which some are on a card.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::Path;

use candle_core::cuda::cudarc::driver::CudaView;
use candle_core::{CudaDevice, Device, Error, Result, Storage, Tensor};
use memlane::checkpoint::Writer;
use memlane::{DeviceBuffer, Stream, View};
use safetensors::SafeTensorError;

use super::storage::bytes;
use crate::dtype::from_candle;
use crate::error::{from_card, from_memlane};
use crate::host::Host;
use crate::transfers::contiguous;

type Named<'a> = (&'a str, &'a Tensor);
/// The tensors of one device, and their bytes.
type Group<'a> = (&'a CudaDevice, Vec<Named<'a>>, Vec<CudaView<'a, u8>>);

/// The tensors are of types whose elements candle can count.
pub(crate) fn save(tensors: &HashMap<String, Tensor>, path: &Path) -> Result<()> {
    let mut tensors = (tensors.iter())
        .map(|(name, tensor)| Ok((name.as_str(), contiguous(tensor)?)))
        .collect::<Result<Vec<_>>>()?;
    tensors.sort_by_key(|&(name, _)| name);
    let (on_cards, elsewhere): (Vec<_>, Vec<_>) =
        tensors.iter().partition(|(_, tensor)| tensor.device().is_cuda());

    let host = Host::default();
    let copy = |(_, tensor): &&(&str, Tensor)| {
        let bytes = safetensors::View::data(&tensor.to_device(&Device::Cpu)?).into_owned();
        DeviceBuffer::from_slice(host.context()?, &bytes).map_err(from_memlane)
    };
    let copies = elsewhere.iter().map(copy).collect::<Result<Vec<_>>>()?;
    let named = elsewhere.iter().map(|(name, tensor)| (*name, tensor));
    let views = named.zip(copies.iter().map(|copy| copy.view(..))).collect();

    let locks: Vec<_> = on_cards.iter().map(|(_, tensor)| tensor.storage_and_layout()).collect();
    let wholes: Vec<_> = (locks.iter())
        .map(|(storage, _)| match &**storage {
            Storage::Cuda(storage) => (&storage.device, bytes(storage)),
            _ => unreachable!("the tensor is on a card"),
        })
        .collect();
    let mut groups = Vec::<Group<'_>>::new();
    for ((name, tensor), (card, whole)) in on_cards.into_iter().zip(&wholes) {
        let size = tensor.dtype().size_in_bytes();
        let start = tensor.layout().start_offset() * size;
        let data = whole.slice(start..start + tensor.elem_count() * size);
        let at = groups.iter().position(|group| group.0.id() == card.id()).unwrap_or_else(|| {
            groups.push((card, Vec::new(), Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push((name, tensor));
        groups[at].2.push(data);
    }
    write(&groups, views, host.context()?.stream(), path).map_err(|error| match from_card(error) {
        // As candle reports it.
        Error::Io(cause) => Error::SafeTensor(SafeTensorError::IoError(cause)),
        other => other,
    })
}

/// Borrows each group's memory in turn, and writes the file inside the last of those loans.
fn write(
    groups: &[Group<'_>],
    earlier: Vec<(Named<'_>, View<'_, u8>)>,
    on: &Stream,
    path: &Path,
) -> memlane::Result<()> {
    let Some(((card, names, data), later)) = groups.split_first() else {
        return write_views(on, earlier, path);
    };
    memlane_cudarc::borrow(&card.cuda_stream(), data.iter().collect::<Vec<_>>(), |ours, views| {
        let mut all = earlier;
        all.extend(names.iter().copied().zip(views));
        write(later, all, ours, path)
    })?
}

fn write_views(
    on: &Stream,
    views: Vec<(Named<'_>, View<'_, u8>)>,
    path: &Path,
) -> memlane::Result<()> {
    let mut writer = Writer::new();
    for ((name, tensor), view) in views {
        let dtype = from_candle(tensor.dtype()).expect("the type has been checked");
        writer.add(name, dtype, tensor.dims(), view)?;
    }
    writer.save(on, path)
}
