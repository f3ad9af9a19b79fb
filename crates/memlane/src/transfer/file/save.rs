//! Saves memory to a file. It is written beside its place and then renamed, so that the file appears
//! whole or not at all.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use memlane_core::{Error, Result};

use crate::memory::{Source, Span};
use crate::os;
use crate::stream::Stream;
use crate::transfer::plan::Grain;
use crate::transfer::staged::Host;

/// The longest chain of symlinks that is followed, as on Linux.
const MOST_LINKS: usize = 40;

impl Stream {
    /// Writes memory to a file, and returns once it is on the disk.
    ///
    /// The file appears whole or not at all. One that exists is replaced and keeps its permissions,
    /// and a symlink is followed. See [`FileLoader`](crate::FileLoader) for an example.
    ///
    /// # Errors
    /// `Io` with the path and the cause. Whatever was at the path is then still there.
    pub fn save<T: Pod>(&self, source: &impl Source<T>, path: impl AsRef<Path>) -> Result<()> {
        self.save_span(source.span(), path.as_ref())
    }

    fn save_span(&self, source: Span<'_>, path: &Path) -> Result<()> {
        let cannot_write = |cause| cannot_write(path, cause);
        let draft = Draft::beside(path).map_err(cannot_write)?;
        let consume = |range: Range<usize>, piece: &[u8]| {
            os::write_all_at(&draft.file, piece, range.start as u64).map_err(cannot_write)
        };
        // SAFETY: the host only consumes.
        unsafe { self.exchange(source, Grain::Coarse { address: 0 }, Host::Consumes(&consume)) }?;
        draft.publish().map_err(cannot_write)
    }
}

#[cold]
pub(in crate::transfer) fn cannot_write(path: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot write {path:?}"), cause)
}

/// A file that is removed unless it is published.
pub(in crate::transfer) struct Draft {
    pub(in crate::transfer) file: File,
    path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    pub(in crate::transfer) fn beside(path: &Path) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let mut destination = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let Ok(link) = fs::read_link(&destination) else { break };
            destination.pop();
            destination.push(link);
        }
        let permissions = match fs::metadata(&destination) {
            Ok(metadata) if metadata.is_file() => Some(metadata.permissions()),
            Ok(_) => return Err(io::Error::other("it exists, and is not a regular file")),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => return Err(cause),
        };
        let draft = loop {
            let name =
                format!(".memlane-{}-{}.tmp", std::process::id(), COUNT.fetch_add(1, Relaxed));
            let path = destination.with_file_name(name);
            match File::create_new(&path) {
                Ok(file) => break Self { file, path, destination },
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                Err(cause) => return Err(cause),
            }
        };
        permissions.map_or(Ok(()), |permissions| draft.file.set_permissions(permissions))?;
        Ok(draft)
    }

    pub(in crate::transfer) fn publish(&self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, &self.destination)?;
        // The file is whole either way, and not every system can sync a folder.
        let _ = self.destination.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
