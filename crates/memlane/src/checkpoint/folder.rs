//! Finds the checkpoint in a model's folder. Where there could be more than one, it asks rather
//! than guesses, and part of a numbered set never passes for the whole.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use memlane_core::Result;

use super::{file, limits};

/// The names that the usual tools save under, in the order that they look for them.
const USUAL: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// Where a checkpoint's tensors are listed.
pub(super) enum Layout {
    Files(Vec<PathBuf>),
    Index(PathBuf),
}

impl Layout {
    pub(super) fn of(path: &Path) -> Result<Self> {
        match path.is_dir() {
            true => search(path),
            false => Ok(Self::of_file(path.to_owned())),
        }
    }

    fn of_file(path: PathBuf) -> Self {
        match path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
            true => Self::Index(path),
            false => Self::Files(vec![path]),
        }
    }
}

fn search(folder: &Path) -> Result<Layout> {
    // A broken link counts as found, so that the error names it.
    let mut usual = USUAL.iter().map(|name| folder.join(name));
    if let Some(path) = usual.find(|path| path.symlink_metadata().is_ok()) {
        return Ok(Layout::of_file(path));
    }

    let (indexes, files) = list(folder)?;
    if indexes.is_empty()
        && let Some(set) = files.first().and_then(|name| numbered_set(name))
        && files.iter().all(|name| set.binary_search(name).is_ok())
    {
        return Ok(Layout::Files(set.iter().map(|name| folder.join(name)).collect()));
    }
    let reason = match &(if indexes.is_empty() { files } else { indexes })[..] {
        [only] => return Ok(Layout::of_file(folder.join(only))),
        [] if folder.join("snapshots").is_dir() => {
            "this folder is a download cache; name a folder inside its snapshots".to_owned()
        }
        [] => "this folder (directory) holds no .safetensors file or index".to_owned(),
        several => format!("this folder holds several checkpoints; name one of {several:?}"),
    };
    Err(file::invalid(folder, reason))
}

/// The names of the indexes and of the safetensors files, sorted.
fn list(folder: &Path) -> Result<(Vec<OsString>, Vec<OsString>)> {
    let (mut indexes, mut files) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).map_err(|error| file::unreadable(folder, error))? {
        let name = entry.map_err(|error| file::unreadable(folder, error))?.file_name();
        match name.to_string_lossy().to_lowercase() {
            // Such as the `._model.safetensors` that macOS leaves on other file systems.
            text if text.starts_with('.') => {}
            text if text.ends_with(".safetensors") => files.push(name),
            text if text.contains(".safetensors.index") && text.ends_with(".json") => {
                indexes.push(name);
            }
            _ => {}
        }
        limits::check(indexes.len().max(files.len()), limits::SHARDS, "shards")
            .map_err(|reason| file::invalid(folder, reason))?;
    }
    indexes.sort();
    files.sort();
    Ok((indexes, files))
}

/// Every name of the set that a name like `model-00002-of-00005.safetensors` belongs to, sorted.
fn numbered_set(name: &OsStr) -> Option<Vec<OsString>> {
    let (head, tail) = name.to_str()?.rsplit_once("-of-")?;
    let (stem, number) = head.rsplit_once('-')?;
    let count: usize = tail.split_once('.')?.0.parse().ok()?;
    // Some sets count from zero up to the second number, and are then one file longer.
    let first = number.parse::<usize>().ok()?.min(1);
    let width = if number.starts_with('0') { number.len() } else { 0 };
    let mut set: Vec<OsString> = (first..=count.min(limits::SHARDS))
        .map(|number| format!("{stem}-{number:0width$}-of-{tail}").into())
        .collect();
    set.sort();
    (count <= limits::SHARDS).then_some(set)
}
