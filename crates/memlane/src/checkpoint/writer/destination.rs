//! Replaces a checkpoint so that no reader, in any program, gets part old and part new.
//!
//! Several files cannot be renamed at once. So a shard's name is never used for other contents, and
//! one rename, of the index, switches to the new set. A reader that still has the old index finds the
//! old shards, or finds them gone.
//!
//! Savers take turns to switch and to clear up. Otherwise two that read the same old index would leave
//! the first one's shards for good, and one could remove the file that another had just published.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memlane_core::{Error, Result};

use super::new_shards::NewShards;
use crate::checkpoint::file::{self, FileVersion};
use crate::checkpoint::folder::{self, numbered};
use crate::checkpoint::index;
use crate::file::AtomicFile;
use crate::os::FolderLock;

const TAG_DIGITS: usize = 8;

/// The two forms that a checkpoint can have at one place.
pub(super) struct Destination {
    whole: PathBuf,
    index: PathBuf,
    /// Whether the caller named the index.
    pub(super) needs_index: bool,
    /// Whether the caller means the checkpoint in either form, and not just one file.
    owns_both: bool,
}

impl Destination {
    pub(super) fn of(path: &Path, may_shard: bool) -> Self {
        let ends_as_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        let is_folder = ends_as_folder || path.is_dir();
        if !is_folder && has_ending(path, "json") {
            let (index, name) = (path.to_owned(), path.with_extension(""));
            // `model.json` is the other form of no file.
            let owns_both =
                has_ending(&name, "index") && has_ending(&name.with_extension(""), "safetensors");
            let whole = match has_ending(&name, "index") {
                true => name.with_extension(""),
                false => file_of_variant(&name).unwrap_or(name),
            };
            return Self { whole, index, needs_index: true, owns_both };
        }
        let whole = if is_folder { path.join("model.safetensors") } else { path.to_owned() };
        let index = folder::index_for(&whole);
        Self { whole, index, needs_index: false, owns_both: is_folder || may_shard }
    }

    pub(super) fn save_whole(&self, fill: impl FnOnce(&AtomicFile) -> Result<()>) -> Result<()> {
        self.check_removable(&self.index)?;
        let model = self.owns_both.then(|| self.old_weights()).flatten();
        let file = AtomicFile::create_like(&self.whole, model.as_ref())?;
        fill(&file)?;
        if !self.owns_both {
            return file.publish();
        }
        file.sync()?;
        let _turn = FolderLock::wait(folder::of(&self.index));
        let old_index = OtherForm::at(&self.index);
        let mut old_shards =
            if old_index.version.is_some() { self.listed_shards() } else { Vec::new() };
        file.publish()?;
        old_index.remove()?;
        // If the single file is a link to a shard, that shard now holds the new checkpoint.
        let written = fs::canonicalize(&self.whole).ok();
        old_shards.retain(|path| fs::canonicalize(path).ok() != written);
        remove_shards(&old_shards);
        Ok(())
    }

    /// `encode` makes the index from the shards' names, and `fill` adds `count` shards.
    pub(super) fn save_shards(
        &self,
        count: usize,
        encode: &dyn Fn(&[String]) -> Result<String>,
        fill: &mut dyn FnMut(&mut NewShards<'_>) -> Result<()>,
    ) -> Result<()> {
        self.check_removable(&self.whole)?;
        if self.index.is_symlink() {
            // Writing through it would make another folder's index list shards that are only here.
            let cause =
                "it is a symbolic link, as in a download cache; remove it, or save elsewhere";
            return Err(Error::io(
                format!("cannot write {:?}", self.index),
                io::Error::other(cause),
            ));
        }
        let mut stem = self.stem()?.to_owned();
        if self.has_been_used() {
            stem = tagged(&stem);
        }
        let model = self.old_weights();
        let (index, mut shards) = loop {
            let name = |number| format!("{stem}-{number:05}-of-{count:05}.safetensors");
            let names: Vec<_> = (1..=count).map(name).collect();
            let index = AtomicFile::create_like(&self.index, model.as_ref())?;
            index.write_at(0, encode(&names)?.as_bytes())?;
            let mut shards = NewShards::new(folder::of(&self.index), &names, model.as_ref());
            match fill(&mut shards).and_then(|()| shards.publish()) {
                // Another process has begun the first save at this place too.
                Err(_) if shards.has_met_a_rival => stem = tagged(self.stem()?),
                outcome => break outcome.map(|()| (index, shards))?,
            }
        };
        index.sync()?;
        let _turn = FolderLock::wait(folder::of(&self.index));
        let (old_whole, mut old_shards) = (OtherForm::at(&self.whole), self.listed_shards());
        // An index whose shards are gone may list the very names that were free.
        old_shards.retain(|path| !shards.paths.contains(path));
        index.publish()?;
        shards.keep();
        // First, since it may be a link to one of the shards.
        let removed = if self.owns_both { old_whole.remove() } else { Ok(()) };
        if removed.is_ok() || !self.whole.is_symlink() {
            remove_shards(&old_shards);
        }
        removed
    }

    /// What the shards' names start with.
    fn stem(&self) -> Result<&str> {
        let has_usual_ending = has_ending(&self.whole, "safetensors");
        let stem = if has_usual_ending { self.whole.file_stem() } else { self.whole.file_name() };
        let is_plain =
            |stem: &&str| !stem.contains(|letter: char| letter.is_control() || letter == '\\');
        stem.and_then(|stem| stem.to_str()).filter(is_plain).ok_or_else(|| {
            let message =
                format!("cannot write {:?}: an index cannot list such a name", self.whole);
            Error::new(memlane_core::ErrorKind::InvalidArgument, message)
        })
    }

    /// Whether a reader may know shards by the usual names, from an earlier save.
    fn has_been_used(&self) -> bool {
        [&self.whole, &self.index].iter().any(|path| path.symlink_metadata().is_ok())
            || folder::weights(folder::of(&self.index)).iter().any(|path| self.is_shard(path))
    }

    /// Whether `path` is named as a shard of this checkpoint, with or without a tag.
    fn is_shard(&self, path: &Path) -> bool {
        let is_tag = |tag: &str| {
            tag.len() == TAG_DIGITS && tag.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        let rest = numbered::Name::of(path).and_then(|name| {
            name.stem().strip_prefix(self.stem().ok()?.trim_end_matches(numbered::is_separator))
        });
        folder::of(path) == folder::of(&self.index)
            && rest.is_some_and(|rest| {
                matches!(rest, "" | ".safetensors")
                    || is_tag(rest.trim_start_matches(numbered::is_separator))
            })
    }

    /// The shards of the index that is there now. Other files that it lists may serve another
    /// checkpoint too, such as a base model's, and are left out.
    fn listed_shards(&self) -> Vec<PathBuf> {
        let names = index::read(&self.index).unwrap_or_default().into_keys();
        let paths = names.map(|name| folder::of(&self.index).join(name));
        paths.filter(|path| self.is_shard(path)).collect()
    }

    /// A file of the weights that this save replaces, whose owner and mode its new files get. Otherwise a
    /// private checkpoint would become readable to all.
    fn old_weights(&self) -> Option<File> {
        let open = |path: &PathBuf| file::open(path).ok().map(|(file, _)| file);
        let whole = self.owns_both.then(|| open(&self.whole)).flatten();
        whole.or_else(|| self.listed_shards().iter().find_map(open))
    }

    /// Refuses to supersede the other form of the checkpoint if that is protected from writing.
    fn check_removable(&self, path: &Path) -> Result<()> {
        match self.owns_both {
            true => check_writable(path)
                .map_err(|cause| Error::io(format!("cannot replace {path:?}"), cause)),
            false => Ok(()),
        }
    }
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(ending))
}

/// `model.fp16.safetensors` for `model.safetensors.index.fp16`.
fn file_of_variant(index: &Path) -> Option<PathBuf> {
    let (stem, variant) = index.file_name()?.to_str()?.split_once(".safetensors.index.")?;
    Some(index.with_file_name(format!("{stem}.{variant}.safetensors")))
}

fn tagged(stem: &str) -> String {
    // A forked child starts with its parent's random state.
    let random = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
    format!("{stem}-{:0TAG_DIGITS$x}", random as u32)
}

/// A file that is not there is as good as writable.
fn check_writable(path: &Path) -> io::Result<()> {
    let outcome = fs::metadata(path).and_then(|found| match found.is_file() {
        true => File::options().write(true).open(path).map(drop),
        false => Err(io::Error::other("it exists, and is not a regular file")),
    });
    outcome.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

/// No reader is led to them any more, so one that is protected, or will not go, only takes room.
fn remove_shards(paths: &[PathBuf]) {
    for path in paths {
        let _ = check_writable(path).and_then(|()| fs::remove_file(path));
    }
}

/// The single file that an index supersedes, or the reverse. A reader of the folder might prefer it.
struct OtherForm<'a> {
    path: &'a Path,
    /// What was there before the new checkpoint was published.
    version: Option<FileVersion>,
}

impl<'a> OtherForm<'a> {
    fn at(path: &'a Path) -> Self {
        Self { path, version: file::open(path).ok().map(|(_, version)| version) }
    }

    /// Leaves a file that has been saved since. Otherwise two writers, one of each form, could each
    /// remove the other's.
    fn remove(self) -> Result<()> {
        let path = self.path;
        // A broken link has no version, and hides the new checkpoint just as well.
        let was_there = self.version.is_some() || path.is_symlink();
        if !was_there || Self::at(path).version != self.version {
            return Ok(());
        }
        match fs::remove_file(path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(Error::io(format!("the new checkpoint was saved, but {path:?} remains"), cause))
            }
            _ => Ok(()),
        }
    }
}
