//! The index of a sharded checkpoint: which file holds each tensor. A shard's name cannot lead out
//! of the index's folder, though a symbolic link there is followed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Component, Path};

use memlane_core::Result;

use super::format::sniff;
use super::{file, json, limits};

/// Each shard's name, with the names of the tensors to take from it.
pub(super) type Index = BTreeMap<String, HashSet<String>>;

pub(super) fn read(path: &Path) -> Result<Index> {
    let (mut file, version) = file::open(path)?;
    limits::check(version.len, limits::HEADER_BYTES, "bytes in an index")
        .map_err(|reason| file::invalid(path, reason))?;
    let bytes = file::read(&mut file, path, 0..version.len)?;
    parse(sniff::without_mark(&bytes))
        .map_err(|reason| file::invalid(path, explain(&bytes).unwrap_or(reason)))
}

/// A better reason than the parser's, where the file is not JSON at all or stops early.
fn explain(bytes: &[u8]) -> Option<String> {
    let parsed = serde_json::from_slice::<serde::de::IgnoredAny>(sniff::without_mark(bytes));
    match parsed.err()? {
        error if error.is_eof() => Some(sniff::cut_off("its JSON does not end")),
        _ if std::str::from_utf8(bytes).is_err() => {
            sniff::identify(bytes).or(Some("an index must be JSON saved as UTF-8".to_owned()))
        }
        _ => sniff::identify(bytes),
    }
}

fn parse(json: &[u8]) -> Result<Index, String> {
    let mut weight_map = None;
    json::each_entry(json, |key, text| {
        match key == "weight_map" && weight_map.replace(text).is_some() {
            true => Err("the index has two weight_map entries".to_owned()),
            false => Ok(()),
        }
    })?;
    let weight_map = weight_map.ok_or("this is no checkpoint's index: it has no weight_map")?;

    let (mut index, mut tensors) = (Index::new(), 0);
    json::each_entry(weight_map.as_bytes(), |tensor, text| {
        tensors += 1;
        limits::check(tensors, limits::TENSORS, "tensors")?;
        let shard = shard_name(text).map_err(|reason| format!("tensor {tensor:?}: {reason}"))?;
        index.entry(shard).or_default().insert(tensor);
        limits::check(index.len(), limits::SHARDS, "shards")
    })
    .map_err(|reason| format!("in weight_map: {reason}"))?;
    match index.is_empty() {
        true => Err("the index names no tensors".to_owned()),
        false => Ok(index),
    }
}

fn shard_name(text: &str) -> Result<String, String> {
    let name: String = json::value(text)?;
    limits::check(name.len(), limits::NAME_BYTES, "bytes in a name")?;
    // Either separator counts on every system, so that an index is as safe on one as on another.
    let outside = name.starts_with(['/', '\\'])
        || name.split(['/', '\\']).any(|part| part == "..")
        || matches!(Path::new(&name).components().next(), Some(Component::Prefix(_)));
    if outside {
        return Err(format!("the shard name {name:?} may not be absolute or contain `..`"));
    }
    if name.is_empty() || name.contains(char::is_control) {
        return Err(format!("the shard name {name:?} is empty or has a control code"));
    }
    Ok(name)
}
