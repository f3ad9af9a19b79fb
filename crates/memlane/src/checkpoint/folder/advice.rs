//! Says what a folder holds in place of a checkpoint, and what to do about it.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use super::{Kind, list};
use crate::checkpoint::limits;

/// The most names that a message lists.
const MAX_NAMES: usize = 12;
/// The most subfolders that are looked into.
const MAX_FOLDERS: usize = 64;

/// Endings of names, what such files are, and the remedy. The first row that matches is given.
const OTHER_FILES: &[(&[&str], &str, &str)] = &[
    (
        &[".incomplete", ".part", ".partial", ".crdownload", ".download", ".aria2"],
        "unfinished downloads",
        "finish them",
    ),
    (
        &[".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle"],
        "files that are named as PyTorch's pickles",
        "download the model's safetensors files, or convert these to safetensors",
    ),
    (
        &[".h5", ".keras", ".pb", ".tflite", ".msgpack", ".onnx", ".npz", ".npy", ".nemo", ".ggml"],
        "another framework's weights",
        "download the model's safetensors files, or convert these to safetensors",
    ),
    (&[".zip", ".tar", ".gz", ".tgz", ".zst", ".xz", ".bz2", ".7z"], "archives", "unpack them"),
];

/// Why `folder`, where no file is named as a checkpoint, cannot be loaded.
pub(super) fn about(folder: &Path) -> String {
    if folder.join("snapshots").is_dir() {
        let names = some_of(names(&folder.join("snapshots")).iter());
        return format!("this folder is a download cache; name one of its snapshots, {names}");
    }
    let all = names(folder);
    let subfolders = all.iter().filter(|name| folder.join(name).is_dir()).take(MAX_FOLDERS);
    let (with_checkpoints, others): (Vec<_>, Vec<_>) = subfolders
        .partition(|name| list(&folder.join(name), Kind::of).is_ok_and(|found| !found.is_empty()));
    let pipeline = match folder.join("model_index.json").exists() {
        true => "it is the root of a diffusers pipeline, with a folder for each model; ",
        false => "",
    };
    let instead = if !with_checkpoints.is_empty() {
        format!("name one of its subfolders {}", some_of(with_checkpoints.iter()))
    } else if let Some(advice) = other_files(&all) {
        format!("it has {advice}")
    } else if let Some((name, advice)) =
        others.iter().find_map(|name| Some((name, other_files(&names(&folder.join(name)))?)))
    {
        format!("its subfolder {name:?} has {advice}")
    } else if all.is_empty() {
        "it is empty".to_owned()
    } else {
        format!("it has {}; if one of those is a checkpoint, name it", some_of(all.iter()))
    };
    format!(
        "this folder (directory) holds no .safetensors file, index or GGUF: {pipeline}{instead}"
    )
}

fn other_files(names: &[String]) -> Option<String> {
    OTHER_FILES.iter().find_map(|(endings, what, remedy)| {
        let matches = |name: &&String| {
            let name = name.to_ascii_lowercase();
            endings.iter().any(|ending| name.ends_with(ending))
        };
        let found: Vec<_> = names.iter().filter(matches).collect();
        (!found.is_empty()).then(|| format!("{what}, {}; {remedy}", some_of(found.iter())))
    })
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(limits::SHARDS);
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

/// The first few names, quoted, and how many more there are.
pub(super) fn some_of(mut names: impl Iterator<Item = impl AsRef<OsStr>>) -> String {
    let first: Vec<_> =
        names.by_ref().take(MAX_NAMES).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => format!("{first:?}"),
        more => format!("{first:?} and {more} more"),
    }
}
