//! A file that appears whole or not at all.
//!
//! The bytes first go to a temporary file, so a failure or a signal leaves the path as it was. They
//! are then published by renaming that file, which is atomic but puts a *new* file at the path. So it
//! is done only where the new file can be made to match the old in owner, mode and attributes.
//! Otherwise the finished bytes are copied into the old file: see [`overwrite`].
//!
//! Other hard links stay with the old file. Writing through them could not be atomic, and would
//! destroy a snapshot that was made with `ln` or `cp -l`.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{Error, Result};

use super::destination::{Destination, Existing};
use super::overwrite::overwrite;
use super::temp_file::TempFile;
use crate::os;

/// The fewest bytes that are worth the three system calls of a mapped write.
const MIN_MAPPED: usize = 256 << 10;

/// A file that is being written. Dropping it unpublished leaves nothing behind.
pub(crate) struct AtomicFile {
    /// As the caller spelled it, for messages.
    name: PathBuf,
    destination: PathBuf,
    temp: TempFile,
    method: Method,
    /// Whether [`os::write_mapped`] is safe to use on the temporary file.
    may_map: bool,
    /// How many threads are writing now.
    writers: AtomicUsize,
}

/// How the finished bytes reach the destination.
enum Method {
    Rename,
    Copy,
    /// They are written to this open file, at its position or its end.
    Append(File),
}

impl AtomicFile {
    /// Refuses now what may not be written, and changes nothing at `path`.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Self::create_like(path, None)
    }

    /// The same for a file that supersedes `model` under another name. If nothing is at `path`, it
    /// [inherits](os::inherit_attributes) from that file.
    pub(crate) fn create_like(path: &Path, model: Option<&File>) -> Result<Self> {
        Self::open(path, model).map_err(|cause| cannot_write(path, cause))
    }

    fn open(name: &Path, model: Option<&File>) -> io::Result<Self> {
        let Destination { path, folder, existing } = Destination::find(name)?;
        let (temp, method) = match existing {
            Existing::Nothing => {
                let temp = TempFile::for_new_file(&folder)?;
                model.map_or(Ok(()), |model| os::inherit_attributes(model, temp.file()))?;
                (temp, Method::Rename)
            }
            Existing::Named(old) => {
                let temp = TempFile::private(&folder)?;
                let can_replace =
                    temp.is_in(&folder) && os::copy_attributes(&old, temp.file()).is_ok();
                (temp, if can_replace { Method::Rename } else { Method::Copy })
            }
            Existing::Open => (TempFile::private(&folder)?, Method::Copy),
            Existing::Log(log) => (TempFile::private(&folder)?, Method::Append(log)),
        };
        let may_map = !temp.is_named() && os::is_in_memory(temp.file());
        let writers = AtomicUsize::new(0);
        Ok(Self { name: name.to_owned(), destination: path, temp, method, may_map, writers })
    }

    /// Any number of threads may write at once, in any order.
    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        // A mapping costs more than a write, and pays only where that would wait for another.
        let is_contended = self.writers.fetch_add(1, Relaxed) > 0;
        let (file, maps) =
            (self.temp.file(), self.may_map && is_contended && bytes.len() >= MIN_MAPPED);
        let is_written = maps && os::write_mapped(file, bytes, offset);
        let outcome = if is_written { Ok(()) } else { os::write_all_at(file, bytes, offset) };
        self.writers.fetch_sub(1, Relaxed);
        outcome.map_err(|cause| cannot_write(&self.name, cause))
    }

    /// Waits until the bytes are on the disk, which is when some file systems first report that
    /// they are full. To publish several files together, call this on all of them beforehand.
    pub(crate) fn sync(&self) -> Result<()> {
        os::sync(self.temp.file()).map_err(|cause| cannot_write(&self.name, cause))
    }

    /// Puts the bytes at the path, and returns once they are on the disk.
    pub(crate) fn publish(mut self) -> Result<()> {
        self.sync()?;
        self.deliver().map_err(|cause| cannot_write(&self.name, cause))
    }

    fn deliver(&mut self) -> io::Result<()> {
        match &self.method {
            Method::Append(log) => return self.temp.copy_to(log).and_then(|_| os::sync(log)),
            Method::Copy => self.copy()?,
            Method::Rename => match self.temp.persist(&self.destination) {
                Err(cause) if forbids_renaming(&cause) => self.copy()?,
                outcome => outcome?,
            },
        }
        // The file is whole either way, and not every system can sync a folder.
        let _ = self.destination.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }

    fn copy(&self) -> io::Result<()> {
        match File::create_new(&self.destination) {
            Ok(file) => {
                self.fill_new(&file).inspect_err(|_| drop(fs::remove_file(&self.destination)))
            }
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                overwrite(&self.destination, &self.temp)
            }
            Err(cause) => Err(cause),
        }
    }

    /// Another saver can find the file as soon as it is made, and may even overwrite it first.
    fn fill_new(&self, file: &File) -> io::Result<()> {
        os::exclude_other_savers(file);
        let len = self.temp.copy_to(file)?;
        if file.metadata()?.len() > len {
            file.set_len(len)?;
        }
        os::sync(file)
    }
}

/// Whether the mount or the folder does not allow the rename, as opposed to a disk that is full or
/// failing. A file that is itself a mount point, as in a container, is busy.
fn forbids_renaming(cause: &io::Error) -> bool {
    use ErrorKind::{CrossesDevices, InvalidInput, PermissionDenied, ResourceBusy};
    os::is_unsupported(cause)
        || matches!(cause.kind(), CrossesDevices | InvalidInput | PermissionDenied | ResourceBusy)
}

#[cold]
fn cannot_write(path: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot write {path:?}"), cause)
}
