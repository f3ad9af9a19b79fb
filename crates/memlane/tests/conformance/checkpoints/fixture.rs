//! Files that are written by hand, and slices that are taken one element at a time, so that the
//! tests share no idea with the product.

use std::fs;
use std::ops::Range;

use memlane::checkpoint::Checkpoint;
use tempfile::{TempDir, tempdir};

use crate::harness::*;

pub(super) const FILE: &str = "model.safetensors";

/// A name, a dtype, a shape and the data.
pub(super) type Stored<'a> = (&'a str, &'a str, &'a [usize], &'a [u8]);

/// A safetensors file whose data starts at an odd offset.
pub(super) fn encode(tensors: &[Stored<'_>]) -> Vec<u8> {
    let (mut entries, mut data) = (Vec::new(), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        entries.push(format!(
            r#""{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":{offsets:?}}}"#
        ));
        data.extend_from_slice(bytes);
    }
    let mut header = format!("{{{}}}", entries.join(","));
    header += &" ".repeat(1 - header.len() % 2);
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &data].concat()
}

/// A GGUF file with no metadata and one tensor, called `w`.
pub(super) fn gguf_of(ggml_type: u32, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let mut bytes = [*b"GGUF", 3_u32.to_le_bytes()].concat();
    // The counts of tensors and of metadata, and the length of the name.
    bytes.extend([1_u64, 0, 1].map(u64::to_le_bytes).concat());
    bytes.push(b'w');
    bytes.extend((shape.len() as u32).to_le_bytes());
    bytes.extend(shape.iter().rev().flat_map(|&extent| (extent as u64).to_le_bytes()));
    bytes.extend(ggml_type.to_le_bytes());
    bytes.extend(0_u64.to_le_bytes());
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    [&bytes, data].concat()
}

pub(super) fn checkpoint_of(tensors: &[Stored<'_>]) -> Outcome<(TempDir, Checkpoint)> {
    let folder = tempdir()?;
    fs::write(folder.path().join(FILE), encode(tensors))?;
    let checkpoint = Checkpoint::open(&folder)?;
    Ok((folder, checkpoint))
}

/// The elements of a row-major tensor that lie in one range of each dimension.
pub(super) fn part_of<T: Copy>(data: &[T], shape: &[usize], ranges: &[Range<usize>]) -> Vec<T> {
    match ranges {
        [] => data.to_vec(),
        [last] => data[last.clone()].to_vec(),
        [outer, inner @ ..] => {
            let each: usize = shape[1..].iter().product();
            let part = |index: usize| part_of(&data[index * each..][..each], &shape[1..], inner);
            outer.clone().map(part).collect::<Vec<_>>().concat()
        }
    }
}
