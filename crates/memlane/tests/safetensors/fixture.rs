//! Writes checkpoints by hand, so that the tests do not share the product's idea of the format.

use std::fs;
use std::path::{Path, PathBuf};

use memlane::safetensors::Checkpoint;
use memlane::{Context, ErrorKind};
use serde_json::json;
use tempfile::TempDir;

/// A name, a dtype, a shape and the data.
pub(crate) type Plan<'a> = (&'a str, &'a str, &'a [usize], &'a [u8]);

pub(crate) fn framed(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

/// The header's length is odd, so that the data starts unaligned.
pub(crate) fn encode(tensors: &[Plan<'_>]) -> Vec<u8> {
    let (mut header, mut data) = (json!({ "__metadata__": { "format": "pt" } }), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header[name] = json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets });
        data.extend(bytes);
    }
    let header = header.to_string();
    framed(&format!("{header}{}", " ".repeat(1 - header.len() % 2)), &data)
}

/// A file of one-byte tensors, each holding the first letter of its name.
pub(crate) fn letters(names: &[&str]) -> Vec<u8> {
    let plans = names.iter().map(|name| (*name, "U8", &[1][..], &name.as_bytes()[..1]));
    encode(&plans.collect::<Vec<_>>())
}

pub(crate) fn index(weights: &[(&str, &str)]) -> String {
    let map: std::collections::BTreeMap<_, _> = weights.iter().copied().collect();
    json!({ "metadata": { "total_size": 0 }, "weight_map": map }).to_string()
}

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }
}

/// One for all the tests that do not need their own, since a card is slow to make one.
pub(crate) fn context() -> &'static Context {
    static CONTEXT: std::sync::OnceLock<Context> = std::sync::OnceLock::new();
    CONTEXT.get_or_init(|| Context::new().unwrap())
}

/// The bytes of every tensor at `path`, in order, by way of the device.
pub(crate) fn loaded(path: &Path) -> Vec<u8> {
    let tensors = Checkpoint::open(path).unwrap().load(context()).unwrap();
    tensors.iter().flat_map(|tensor| tensor.as_bytes().to_vec().unwrap()).collect()
}

#[track_caller]
pub(crate) fn assert_fails(path: &Path, kind: ErrorKind, words: &[&str]) {
    let error = Checkpoint::open(path).unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), kind, "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not in: {message}");
    assert!(!message.contains(char::is_control), "{message:?}");
}

/// Saves `bytes` as `name`, and expects an error with that name and `words`.
#[track_caller]
pub(crate) fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, words: &[&str]) {
    let folder = Folder::new();
    assert_fails(&folder.write(name, bytes), ErrorKind::InvalidData, &[words, &[name]].concat());
}

pub(crate) const FILE: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
