//! The header of one file: eight bytes of length, then JSON. What comes out of here describes
//! tensors that cover the rest of the file exactly, each once.

mod compact;

use std::collections::BTreeMap;
use std::sync::Arc;

use ::safetensors::tensor::TensorInfo as Entry;

use memlane_core::Result;

use super::{Header, Opened, sniff};
use crate::checkpoint::file::{self, FileVersion};
use crate::checkpoint::{Dtype, TensorInfo, json, limits};

const LENGTH_BYTES: u64 = 8;

pub(super) fn read(Opened { mut file, version, start }: Opened) -> Result<Header> {
    let version = Arc::new(version);
    let invalid = |reason| file::invalid(&version.path, reason);
    let end = end_of_header(&start, version.len).map_err(invalid)?;
    let json = file::read(&mut file, &version.path, LENGTH_BYTES..end)?;
    parse(&json, &version).map_err(invalid)
}

/// Judges a file by its first bytes, before any more are read.
fn end_of_header(start: &[u8], file_len: u64) -> Result<u64, String> {
    let Some(len) = start.first_chunk().copied().map(u64::from_le_bytes) else {
        return Err(sniff::cut_off(format_args!("it has only {} bytes", start.len())));
    };
    if len == 0 {
        return Err(sniff::cut_off("it starts with zeros where its header should be"));
    }
    if start.len() > LENGTH_BYTES as usize
        && !sniff::is_safetensors(start)
        && let Some(what) = sniff::identify(start)
    {
        return Err(what);
    }
    // Eight bytes of any text make a number far above the limit.
    limits::check(len, limits::HEADER_BYTES, "bytes").map_err(|over| {
        (sniff::identify(start).or_else(|| sniff::quote(start, "safetensors"))).unwrap_or_else(
            || {
                format!(
                    "the header is too large, or this is not safetensors: {len} bytes is {over}"
                )
            },
        )
    })?;
    let end = LENGTH_BYTES + len;
    if end > file_len {
        return Err(sniff::cut_off(format_args!("its header needs {end} bytes of {file_len}")));
    }
    Ok(end)
}

fn parse(json: &[u8], file: &Arc<FileVersion>) -> Result<Header, String> {
    let data_start = LENGTH_BYTES + json.len() as u64;
    let mut header = (compact::parse(json, data_start, file))
        .map_or_else(|| parse_any(json, data_start, file), Ok)
        .map_err(|reason| format!("in the header: {reason}"))?;
    header.sort()?;
    check_cover(&header.tensors, data_start, file.len)?;
    Ok(header)
}

fn parse_any(json: &[u8], data_start: u64, file: &Arc<FileVersion>) -> Result<Header, String> {
    let mut header = Header::default();
    json::each_entry(json, |name, text| {
        if name == "__metadata__" {
            return parse_metadata(text, &mut header.metadata)
                .map_err(|reason| format!("__metadata__: {reason}"));
        }
        limits::check(header.tensors.len() + 1, limits::TENSORS, "tensors")?;
        let (dtype, Entry { shape, data_offsets, .. }) =
            parse_entry(text).map_err(|reason| format!("tensor {name:?}: {reason}"))?;
        header.tensors.push(tensor(&name, dtype, shape.into(), data_offsets, data_start, file));
        Ok(())
    })?;
    Ok(header)
}

fn tensor(
    name: &str,
    dtype: Dtype,
    shape: Arc<[usize]>,
    (start, end): (usize, usize),
    data_start: u64,
    file: &Arc<FileVersion>,
) -> TensorInfo {
    let [start, end] = [start, end].map(|offset| data_start.saturating_add(offset as u64));
    TensorInfo { name: name.into(), dtype, shape, file: Arc::clone(file), range: start..end }
}

fn parse_metadata(text: &str, metadata: &mut BTreeMap<String, String>) -> Result<(), String> {
    if text == "null" {
        return Ok(());
    }
    json::each_entry(text.as_bytes(), |key, text| {
        let value = json::value(text).map_err(|reason| format!("{key:?}: {reason}"))?;
        metadata.insert(key, value);
        limits::check(metadata.len(), limits::METADATA_ENTRIES, "entries")
    })
}

fn parse_entry(text: &str) -> Result<(Dtype, Entry), String> {
    limits::check(text.len(), limits::ENTRY_BYTES, "bytes in an entry")?;
    let entry: Entry = json::value(text)?;
    let Entry { ref shape, data_offsets: (start, end), .. } = entry;
    let dtype = Dtype::named(&entry.dtype.to_string())
        .ok_or_else(|| format!("the dtype {} needs a newer memlane", entry.dtype))?;
    let bytes = bytes_of(dtype, shape)?;
    if end.checked_sub(start) != Some(bytes) {
        return Err(format!(
            "{dtype} of shape {shape:?} takes {bytes} bytes, but its offsets are {start} to {end}"
        ));
    }
    Ok((dtype, entry))
}

/// The size of a tensor, if the format can hold it.
pub(crate) fn bytes_of(dtype: Dtype, shape: &[usize]) -> Result<usize, String> {
    limits::check(shape.len(), limits::DIMENSIONS, "dimensions")?;
    let elements = shape.iter().try_fold(1_usize, |count, &extent| count.checked_mul(extent));
    let bits = (elements.and_then(|count| count.checked_mul(dtype.bits())))
        .ok_or_else(|| format!("the size of shape {shape:?} overflows"))?;
    match bits % 8 {
        0 => Ok(bits / 8),
        _ => Err(format!("{dtype} of shape {shape:?} is no whole number of bytes")),
    }
}

/// The format allows no byte outside a tensor, so that nothing can hide in a checkpoint.
fn check_cover(tensors: &[TensorInfo], data_start: u64, file_len: u64) -> Result<(), String> {
    let (mut end, mut before) = (data_start, "");
    for tensor in tensors {
        let (name, start) = (tensor.name(), tensor.range.start);
        if start < end {
            return Err(format!("the offsets of tensors {before:?} and {name:?} overlap"));
        }
        if start > end {
            return Err(format!("the offsets leave {} bytes unused before {name:?}", start - end));
        }
        (end, before) = (tensor.range.end, name);
    }
    if end > file_len {
        return Err(sniff::cut_off(format_args!(
            "it is truncated at {file_len} bytes, and the offsets pass that end, up to {end}"
        )));
    }
    if end < file_len {
        return Err(format!("{} bytes follow the last tensor", file_len - end));
    }
    Ok(())
}
