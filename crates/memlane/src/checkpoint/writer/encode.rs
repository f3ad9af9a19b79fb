//! The headers and the index that a writer saves. It writes nothing that memlane would not read, and
//! lays a file out as the format's own library does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use crate::checkpoint::format::safetensors::bytes_of;
use crate::checkpoint::{Dtype, limits};
use crate::memory::Span;

/// A tensor to save.
#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub(super) name: Arc<str>,
    /// The format's own enum, which is ordered by alignment.
    dtype: safetensors::Dtype,
    shape: Vec<usize>,
    pub(super) data: Span<'a>,
}

impl<'a> Entry<'a> {
    pub(super) fn new(name: &str, dtype: Dtype, shape: &[usize], data: Span<'a>) -> Result<Self> {
        let refusal = |reason| Error::new(ErrorKind::InvalidArgument, reason);
        let stored = serde_json::from_value(dtype.name().into()).map_err(|_| {
            refusal(format!("safetensors has no dtype {dtype}; add its blocks as U8 instead"))
        })?;
        let bytes = bytes_of(dtype, shape).map_err(refusal)?;
        if bytes != data.bytes {
            let message = format!(
                "{dtype} of shape {shape:?} takes {bytes} bytes, but it has {}",
                data.bytes
            );
            return Err(Error::new(ErrorKind::LengthMismatch, message));
        }
        data.check_host_access(false)?;
        Ok(Self { name: name.into(), dtype: stored, shape: shape.to_vec(), data })
    }
}

/// What one file holds.
pub(super) struct Shard<'a> {
    /// All that comes before the data.
    pub(super) header: Vec<u8>,
    /// In the order of their bytes.
    entries: Vec<&'a Entry<'a>>,
}

impl<'a> Shard<'a> {
    /// `metadata` is JSON.
    pub(super) fn new(entries: &'a [Entry<'a>], metadata: Option<&str>) -> Result<Self, String> {
        // The format has no padding, so this order is what aligns each tensor for a reader that maps
        // the file.
        let mut entries: Vec<_> = entries.iter().collect();
        entries.sort_by_key(|&entry| (Reverse(entry.dtype), &entry.name));

        let mut members = Vec::from_iter(metadata.map(|json| format!(r#""__metadata__":{json}"#)));
        let mut end = 0;
        for Entry { name, dtype, shape, data } in &entries {
            let (name, shape, start) = (Value::from(&**name), Value::from(&shape[..]), end);
            end += data.bytes as u64;
            members.push(format!(
                r#"{name}:{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#
            ));
        }
        let mut json = format!("{{{}}}", members.join(",")).into_bytes();
        json.resize(json.len().next_multiple_of(8), b' ');
        limits::check(json.len() as u64, limits::HEADER_BYTES, "bytes in a header")?;
        Ok(Self { header: [&(json.len() as u64).to_le_bytes()[..], &json].concat(), entries })
    }

    /// The size of its tensors' data.
    pub(super) fn bytes(&self) -> u64 {
        self.spans().map(|span| span.bytes as u64).sum()
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = Span<'a>> {
        self.entries.iter().map(|entry| entry.data)
    }
}

/// The JSON of `__metadata__`, unless there is none.
pub(super) fn metadata(entries: &BTreeMap<String, String>) -> Result<Option<String>, String> {
    limits::check(entries.len(), limits::METADATA_ENTRIES, "metadata entries")?;
    let longest = entries.keys().map(String::len).max();
    limits::check(
        longest.unwrap_or(0),
        limits::NAME_BYTES,
        "bytes in the name of a metadata entry",
    )?;
    Ok(longest.map(|_| json!(entries).to_string()))
}

/// The index of `shards`, whose files are called `names`.
pub(super) fn index(shards: &[Shard<'_>], names: &[String]) -> Result<String, String> {
    let mut weight_map = BTreeMap::new();
    for (shard, name) in shards.iter().zip(names) {
        weight_map.extend(shard.entries.iter().map(|entry| (&*entry.name, name)));
    }
    if weight_map.is_empty() {
        return Err("an index must list at least one tensor".to_owned());
    }
    let total: u64 = shards.iter().map(Shard::bytes).sum();
    let index = json!({ "metadata": { "total_size": total }, "weight_map": weight_map });
    let text = format!("{index:#}\n");
    limits::check(text.len() as u64, limits::HEADER_BYTES, "bytes in an index").map(|()| text)
}
