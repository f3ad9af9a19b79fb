//! What the writer saves.

use std::fs;
use std::path::Path;

use memlane::ErrorKind::{InvalidArgument, Io, LengthMismatch, Unsupported};
use memlane::checkpoint::{Checkpoint, Dtype, Writer};
use memlane::{DeviceBuffer, Result};
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::fixture::{FILE, Folder, INDEX, assert_fails, context, loaded};

/// Saves a tensor for each byte of `data`, with `per_shard` in a file.
pub(crate) fn save_and(
    data: &[u8],
    per_shard: u64,
    path: &Path,
    report: impl FnMut(u64, u64),
) -> Result<()> {
    let buffer = DeviceBuffer::from_slice(context(), data)?;
    let mut writer = Writer::new();
    for at in 0..data.len() {
        writer.add(format!("{at:03}"), Dtype::U8, &[1], buffer.view(at..at + 1))?;
    }
    writer.metadata("format", "pt").max_shard_bytes(per_shard);
    writer.save_with_progress(context(), path, report)
}

pub(crate) fn save(data: &[u8], per_shard: u64, path: &Path) {
    save_and(data, per_shard, path, |_, _| {}).unwrap();
}

pub(crate) fn names_in(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(folder.path()).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_file_is_byte_for_byte_what_the_reference_writes() {
    let data: Vec<u8> = (0..64).collect();
    let buffer = DeviceBuffer::from_slice(context(), &data).unwrap();
    let (mut writer, mut theirs) = (Writer::new(), Vec::new());
    for (name, dtype, shape, bytes) in [
        ("odd", Dtype::U8, &[3][..], 1..4),
        ("z \"quoted\"\n\u{e9}", Dtype::Bf16, &[2, 3], 5..17),
        ("scalar", Dtype::F64, &[], 8..16),
        ("empty", Dtype::F32, &[0, 5], 0..0),
        ("packed", Dtype::F4, &[2, 2], 7..9),
        ("", Dtype::Bf16, &[1], 5..7),
    ] {
        writer.add(name, dtype, shape, buffer.view(bytes.clone())).unwrap();
        let dtype = serde_json::from_value(dtype.name().into()).unwrap();
        theirs.push((name, TensorView::new(dtype, shape.to_vec(), &data[bytes]).unwrap()));
    }
    let folder = Folder::new();
    let path = folder.path().join("weights.bin");
    writer.save(context(), &path).unwrap();
    assert_eq!(fs::read(&path).unwrap(), safetensors::serialize(theirs.clone(), None).unwrap());

    writer.metadata("step", "6").metadata("step", "7\t").save(context(), &path).unwrap();
    let metadata = [("step".to_owned(), "7\t".to_owned())].into_iter().collect();
    assert_eq!(fs::read(&path).unwrap(), safetensors::serialize(theirs, Some(metadata)).unwrap());

    Writer::new().save(context(), &path).unwrap();
    assert_eq!(loaded(&path), b"");
}

#[test]
fn a_tensor_that_could_not_be_read_back_is_refused_and_changes_nothing() {
    let buffer = DeviceBuffer::from_slice(context(), &[7_u8; 18]).unwrap();
    let mut writer = Writer::new();
    writer.add("a", Dtype::U8, &[1], buffer.view(..1)).unwrap();
    for (name, dtype, shape, kind, words) in [
        ("b", Dtype::F16, &[10][..], LengthMismatch, "takes 20 bytes"),
        ("a", Dtype::U8, &[18], InvalidArgument, "already"),
        ("__metadata__", Dtype::U8, &[18], InvalidArgument, "metadata"),
        (&"n".repeat(1025), Dtype::U8, &[18], InvalidArgument, "limit of 1024"),
        ("b", Dtype::U8, &[1; 65], InvalidArgument, "limit of 64"),
        ("b", Dtype::U8, &[usize::MAX, 2], InvalidArgument, "overflows"),
        ("b", Dtype::F4, &[35], InvalidArgument, "whole number"),
        ("b", Dtype::Q4_0, &[32], InvalidArgument, "Q4_0"),
    ] {
        let error = writer.add(name, dtype, shape, buffer.view(..)).unwrap_err();
        let message = error.to_string();
        assert!(
            error.kind() == kind && message.contains(name) && message.contains(words),
            "{error}"
        );
    }
    writer.add("b", Dtype::U8, &[1], buffer.view(..1)).unwrap();
    let folder = Folder::new();
    writer.save(context(), folder.path()).unwrap();
    let error = writer.metadata("k".repeat(1025), "").save(context(), folder.path()).unwrap_err();
    assert_eq!((error.kind(), loaded(folder.path())), (InvalidArgument, vec![7, 7]));
}

#[test]
fn shards_are_filled_in_order_and_listed_in_an_index() {
    let (folder, buffer) =
        (Folder::new(), DeviceBuffer::from_slice(context(), b"abcdefgh").unwrap());
    let mut writer = Writer::new();
    for (name, bytes) in [("z", 0..1), ("y", 1..3), ("large", 3..7), ("x", 7..8)] {
        writer.add(name, Dtype::U8, &[bytes.len()], buffer.view(bytes)).unwrap();
    }
    let path = folder.path().join(FILE);
    writer.metadata("format", "pt").max_shard_bytes(3).save(context(), &path).unwrap();

    let [a, b, c] = [1, 2, 3].map(|number| format!("model-0000{number}-of-00003.safetensors"));
    assert_eq!(names_in(&folder), [&a, &b, &c, INDEX]);
    let index: Value =
        serde_json::from_slice(&fs::read(folder.path().join(INDEX)).unwrap()).unwrap();
    let weight_map = json!({ "z": a, "y": a, "large": b, "x": c });
    assert_eq!(index, json!({ "metadata": { "total_size": 8 }, "weight_map": weight_map }));
    assert_eq!(loaded(folder.path()), b"bcadefgh");
    assert_eq!(Checkpoint::open(folder.path().join(c)).unwrap().metadata()["format"], "pt");
    assert_fails(&path, Io, &["in shards", INDEX]);
}

#[test]
fn a_path_that_names_an_index_gets_one() {
    let folder = Folder::new();
    let path = folder.path().join("unet.safetensors.index.json");
    save(b"ab", 100, &path);
    assert_eq!(
        names_in(&folder),
        ["unet-00001-of-00001.safetensors", "unet.safetensors.index.json"]
    );
    save(b"cd", 1, &path);
    assert_eq!((loaded(&path), names_in(&folder).len()), (b"cd".to_vec(), 3));
    assert_eq!(Writer::new().save(context(), &path).unwrap_err().kind(), InvalidArgument);
}

#[test]
fn a_place_that_cannot_be_written_is_named() {
    let folder = Folder::new();
    for per_shard in [1, 2] {
        let path = folder.path().join("missing").join(FILE);
        let error = save_and(b"ab", per_shard, &path, |_, _| {}).unwrap_err();
        assert!(error.kind() == Io && error.to_string().contains("missing"), "{error}");
    }
    assert_eq!(names_in(&folder), [""; 0]);
}

#[test]
fn a_gguf_file_is_not_replaced_with_safetensors() {
    let folder = Folder::new();
    for name in ["model.gguf", "MODEL.GGUF"] {
        let path = folder.write(name, "kept");
        let error = save_and(b"ab", 2, &path, |_, _| {}).unwrap_err();
        assert!(error.kind() == Unsupported && error.to_string().contains(name), "{error}");
        assert_eq!(fs::read(path).unwrap(), b"kept");
    }
}
