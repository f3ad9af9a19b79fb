//! Finds the checkpoint in a model's folder. Where there could be more than one, it asks rather
//! than guesses, and part of a numbered set never passes for the whole.

mod advice;
pub(super) mod numbered;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use memlane_core::{Error, Result};

use super::{file, limits};

/// The names that the usual tools save under, in the order that they look for them.
const USUAL: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// What a name says that a file is. In a folder, each kind hides those after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Index,
    Safetensors,
    /// Such as `model.sft.index.json`, or a variant's `model.safetensors.fp16.index.json`.
    OtherIndex,
    OtherWeights,
}

impl Kind {
    fn of(name: &str) -> Option<Self> {
        let is_json = name.ends_with(".json");
        if name.ends_with(".safetensors") {
            Some(Self::Safetensors)
        } else if is_json && name.contains(".safetensors.index") {
            Some(Self::Index)
        } else if is_json && name.contains(".index") {
            (name.contains(".safetensors.") || name.contains(".sft.")).then_some(Self::OtherIndex)
        } else {
            let endings = [".sft", ".safetensor", ".gguf"];
            endings.iter().any(|ending| name.ends_with(ending)).then_some(Self::OtherWeights)
        }
    }

    fn is_index(self) -> bool {
        matches!(self, Self::Index | Self::OtherIndex)
    }
}

/// The folder that `path` is in. Links are not resolved: in a download cache they lead to a store
/// where files have lost their names.
pub(super) fn of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// The index, the file or the numbered set that is the checkpoint in `folder`.
pub(super) fn search(folder: &Path) -> Result<Vec<PathBuf>> {
    // A broken link counts as found, so that the error names it.
    let mut usual = USUAL.iter().map(|name| folder.join(name));
    if let Some(path) = usual.find(|path| path.symlink_metadata().is_ok()) {
        return Ok(vec![path]);
    }

    let found = list(folder, Kind::of)?;
    let Some(best) = found.chunk_by(|a, b| a.0 == b.0).next() else {
        return Err(file::invalid(folder, advice::about(folder)));
    };
    let paths: Vec<_> = best.iter().map(|(_, name)| folder.join(name)).collect();
    match numbered::set(&paths) {
        Some(set) if !best[0].0.is_index() => numbered::check_complete(folder, &set)?,
        _ if paths.len() == 1 => {}
        _ => {
            let names = advice::some_of(best.iter().map(|(_, name)| name));
            let reason = format!(
                "this folder holds several checkpoints; name one of {names}, or join those that \
                 belong together with an index or with `open_all`"
            );
            return Err(file::invalid(folder, reason));
        }
    }
    Ok(paths)
}

/// The files in `folder` that are named as holding tensors, or none if it cannot be listed.
pub(super) fn weights(folder: &Path) -> Vec<PathBuf> {
    let found = list(folder, |name| Kind::of(name).filter(|kind| !kind.is_index()));
    found.unwrap_or_default().into_iter().map(|(_, name)| folder.join(name)).collect()
}

/// `path`, whose name is `name`, and the files beside it that are of the same numbered set.
pub(super) fn members(path: &Path, name: &numbered::Name<'_>) -> Result<Vec<PathBuf>> {
    let number = |other: &str| {
        numbered::Name::parse(other).filter(|other| other.is_of(name)).map(|other| other.number)
    };
    let mut found = list(of(path), number)?;
    // It may be hidden, or be spelled otherwise on a file system that ignores case.
    found.retain(|(number, _)| *number != name.number);
    found.push((name.number, path.file_name().unwrap_or_default().to_owned()));
    found.sort();
    Ok(found.into_iter().map(|(_, name)| of(path).join(name)).collect())
}

/// Adds to the error about one of an index's `shards` the weights beside it that it does not list.
/// A tool that saves a model again often leaves the old index behind.
pub(super) fn mention_unlisted(index: &Path, shards: &[PathBuf], error: Error) -> Error {
    let mut unlisted = weights(of(index));
    unlisted.retain(|path| !shards.contains(path));
    if unlisted.is_empty() || shards.iter().all(|shard| shard.exists()) {
        return error;
    }
    let names = advice::some_of(unlisted.iter().filter_map(|path| path.file_name()));
    error.context(format!(
        "{index:?} lists missing files, beside weights that it does not list, {names} (to load \
         those, name them or remove the index)"
    ))
}

/// Adds to the error about a missing file that it has been saved in shards instead.
pub(super) fn mention_index(path: &Path, error: Error) -> Error {
    let index = index_for(path);
    match !path.exists() && index.exists() {
        true => error.context(format!("the checkpoint is in shards; open {index:?} or its folder")),
        false => error,
    }
}

/// The index that stands for the file `path` once that is saved in shards.
pub(super) fn index_for(path: &Path) -> PathBuf {
    let mut index = path.as_os_str().to_owned();
    index.push(".index.json");
    index.into()
}

/// The names in `folder` that `classify` takes when given them in lower case, sorted by its answer.
fn list<K: Ord>(folder: &Path, classify: impl Fn(&str) -> Option<K>) -> Result<Vec<(K, OsString)>> {
    let unreadable = |error| file::unreadable(folder, error);
    let mut found = Vec::new();
    // The join makes the current folder of an empty path.
    for entry in fs::read_dir(folder.join(".")).map_err(unreadable)? {
        let name = entry.map_err(unreadable)?.file_name();
        let text = name.to_string_lossy().to_ascii_lowercase();
        // Hidden files are such as the `._model.safetensors` that macOS leaves on other systems.
        if !text.starts_with('.') {
            found.extend(classify(&text).map(|class| (class, name)));
        }
        // Room for a variant of each shard, and more.
        limits::check(found.len(), 4 * limits::SHARDS, "files of checkpoints in a folder")
            .map_err(|reason| file::invalid(folder, reason))?;
    }
    found.sort();
    Ok(found)
}
