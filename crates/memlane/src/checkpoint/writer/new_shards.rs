//! The shards of a save that is under way.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use memlane_core::{Error, Result};

use crate::file::AtomicFile;
use crate::os;

/// The most shards that are kept open and unpublished. Those have no name where the system allows, so
/// a process that is killed leaves none of them behind.
const MAX_UNPUBLISHED: usize = 32;
/// They take at most one in this many of the descriptors that the process may have.
const DESCRIPTOR_SHARE: usize = 4;

/// Shards that no index lists yet. Dropping this removes them, unless they are kept.
pub(super) struct NewShards<'a> {
    pub(super) paths: Vec<PathBuf>,
    /// How many of those we have created.
    claimed: usize,
    unpublished: Vec<AtomicFile>,
    pub(super) has_met_a_rival: bool,
    /// A file of the old checkpoint, whose owner and mode they get.
    model: Option<&'a File>,
}

impl<'a> NewShards<'a> {
    pub(super) fn new(folder: &Path, names: &[String], model: Option<&'a File>) -> Self {
        let paths = names.iter().map(|name| folder.join(name)).collect();
        Self { paths, claimed: 0, unpublished: Vec::new(), has_met_a_rival: false, model }
    }

    /// Lets `fill` write the next shard.
    pub(super) fn add(&mut self, fill: impl FnOnce(&AtomicFile) -> Result<()>) -> Result<()> {
        if self.unpublished.len() >= MAX_UNPUBLISHED.min(os::max_open_files() / DESCRIPTOR_SHARE) {
            self.publish()?;
        }
        let file = AtomicFile::create_like(
            &self.paths[self.claimed + self.unpublished.len()],
            self.model,
        )?;
        fill(&file).map(|()| self.unpublished.push(file))
    }

    pub(super) fn publish(&mut self) -> Result<()> {
        self.unpublished.iter().try_for_each(AtomicFile::sync)?;
        for file in self.unpublished.drain(..) {
            // Publishing alone would replace another writer's shard of the same name.
            let path = &self.paths[self.claimed];
            File::create_new(path).map_err(|cause| {
                self.has_met_a_rival = cause.kind() == ErrorKind::AlreadyExists;
                Error::io(format!("cannot write {path:?}"), cause)
            })?;
            self.claimed += 1;
            file.publish()?;
        }
        Ok(())
    }

    pub(super) fn keep(&mut self) {
        self.claimed = 0;
    }
}

impl Drop for NewShards<'_> {
    fn drop(&mut self) {
        self.paths[..self.claimed].iter().for_each(|path| drop(fs::remove_file(path)));
    }
}
