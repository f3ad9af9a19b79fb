//! Follows paths to the files that hold tensors, and joins the headers of those. One file is open at
//! a time, and part of a checkpoint never passes for the whole.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memlane_core::{Error, Result};

use super::folder::{self, numbered};
use super::format::{Header, Opened, Split};
use super::origin::Origin;
use super::{file, index, limits};

#[derive(Default)]
pub(super) struct Contents {
    /// Every tensor so far, and the first metadata.
    pub(super) all: Header,
    pub(super) positions: HashMap<Arc<str>, usize>,
    pub(super) origin: Origin,
    /// The files that have been read whole.
    seen: HashSet<PathBuf>,
    /// Parts of a split GGUF whose names do not lead to all the others, so the caller must give those.
    loose_parts: Vec<Part>,
}

/// One file of a split GGUF.
struct Part {
    path: PathBuf,
    split: Split,
    tensors: usize,
}

impl Contents {
    pub(super) fn add_path(&mut self, path: &Path) -> Result<()> {
        match path.is_dir() {
            true => folder::search(path)?.iter().try_for_each(|path| self.add_file(path)),
            false => self.add_file(path).map_err(|error| folder::mention_index(path, error)),
        }
    }

    /// Call it after the last path.
    pub(super) fn check_complete(&mut self) -> Result<()> {
        check_parts(&mut self.loose_parts)
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        if !self.is_new(path)? {
            return Ok(());
        }
        self.origin.add(folder::of(path));
        let opened = Opened::new(path)?;
        if opened.is_index() {
            return self.add_index(path);
        }
        let header = opened.header()?;
        match (header.split, numbered::Name::of(path)) {
            (Some(_), Some(name)) => self.add_split(path, header, &name),
            _ => self.add(path, header).map(|part| self.loose_parts.extend(part)),
        }
    }

    fn is_new(&mut self, path: &Path) -> Result<bool> {
        let is_new = self.seen.insert(path.to_owned());
        // One more, for an index.
        limits::check(self.seen.len() - 1, limits::SHARDS, "shards")
            .map_err(|reason| file::invalid(path, reason))?;
        Ok(is_new)
    }

    fn add_index(&mut self, path: &Path) -> Result<()> {
        let index = index::read(path)?;
        let shards: Vec<_> = index.keys().map(|shard| folder::of(path).join(shard)).collect();
        for (shard, mut names) in shards.iter().zip(index.into_values()) {
            self.origin.add(folder::of(shard));
            let mut header = Header::read(shard).map_err(|error| {
                folder::mention_unlisted(path, &shards, error.context("a shard of the index"))
            })?;
            header.tensors.retain(|tensor| names.remove(tensor.name()));
            if let Some(name) = names.iter().min() {
                let mut reason = format!("tensor {name:?} is not here, as the index says");
                if let Some(holder) = self.origin.holder(name) {
                    reason += &format!(", but in {holder:?}; is {path:?} from an earlier save?");
                }
                return Err(file::invalid(shard, reason));
            }
            self.add(shard, header)?;
        }
        Ok(())
    }

    /// Adds every part of the split GGUF that `path` is one of.
    fn add_split(&mut self, path: &Path, header: Header, name: &numbered::Name<'_>) -> Result<()> {
        let (mut header, mut parts) = (Some(header), Vec::new());
        for member in folder::members(path, name)? {
            self.is_new(&member)?;
            let known = header.take_if(|_| member.file_name() == path.file_name());
            let header = known.map_or_else(|| Header::read(&member), Ok)?;
            let reason = "this is a whole checkpoint, but is named as a part of a split GGUF";
            parts.push(self.add(&member, header)?.ok_or_else(|| file::invalid(&member, reason))?);
        }
        if parts.iter().all(|part| parts.len() < part.split.parts) {
            self.loose_parts.extend(parts);
            return Ok(());
        }
        check_parts(&mut parts)
    }

    /// Returns which part of a split GGUF the file is, if it is one.
    fn add(&mut self, path: &Path, header: Header) -> Result<Option<Part>> {
        let tensors = header.tensors.len();
        limits::check(self.all.tensors.len() + tensors, limits::TENSORS, "tensors")
            .map_err(|reason| file::invalid(path, reason))?;
        // The later parts have only their own numbers for metadata.
        let is_first = header.split.is_none_or(|split| split.number == 0);
        if is_first && self.all.metadata.is_empty() {
            self.all.metadata = header.metadata;
        }
        #[cfg(feature = "gguf")]
        if is_first && self.all.typed_metadata.is_empty() {
            self.all.typed_metadata = header.typed_metadata;
        }
        let (all, before) = (&mut self.all.tensors, self.positions.len());
        match all.is_empty() {
            true => *all = header.tensors,
            false => all.extend(header.tensors),
        }
        self.positions.reserve(tensors);
        for (position, tensor) in all.iter().enumerate().skip(before) {
            if let Some(first) = self.positions.insert(tensor.name.clone(), position) {
                let (name, other) = (tensor.name(), all[first].path());
                return Err(file::invalid(path, format!("tensor {name:?} is in {other:?} too")));
            }
        }
        Ok(header.split.map(|split| Part { path: path.to_owned(), split, tensors }))
    }
}

impl Part {
    /// The error for the part of the same file that has this number, from 1, and is not there.
    fn lacks(&self, missing: usize) -> Error {
        if let Some(name) = numbered::Name::of(&self.path) {
            return name.missing(folder::of(&self.path), missing);
        }
        let (number, parts) = (self.split.number + 1, self.split.parts);
        let reason = format!(
            "this is part {number} of {parts} of a split GGUF, and part {missing} is missing; \
             name the parts like model-00001-of-{parts:05}.gguf, or open them all together"
        );
        file::invalid(&self.path, reason)
    }
}

/// Checks that `parts` are the whole of one split GGUF.
fn check_parts(parts: &mut [Part]) -> Result<()> {
    parts.sort_by_key(|part| part.split.number);
    let Some(first) = parts.first() else { return Ok(()) };
    let total = |part: &Part| (part.split.parts, part.split.tensors);
    for (before, part) in parts.iter().zip(&parts[1..]) {
        if total(part) != total(before) || part.split.number == before.split.number {
            let reason = format!("this and {:?} are not parts of one split GGUF", before.path);
            return Err(file::invalid(&part.path, reason));
        }
    }
    let is_there =
        |number: usize| parts.get(number).is_some_and(|part| part.split.number == number);
    if let Some(number) = (0..first.split.parts).find(|&number| !is_there(number)) {
        return Err(first.lacks(number + 1));
    }
    let found: usize = parts.iter().map(|part| part.tensors).sum();
    match first.split.tensors {
        Some(stated) if stated != found => {
            let reason = format!("its parts should hold {stated} tensors, but hold {found}");
            Err(file::invalid(&first.path, reason))
        }
        _ => Ok(()),
    }
}
