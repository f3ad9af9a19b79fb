//! A file that appears whole or not at all: it is written beside its place, and then renamed.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The longest chain of symlinks that is followed, as on Linux.
const MAX_LINKS: usize = 40;

/// A file that is removed unless it is published.
pub(crate) struct AtomicFile {
    pub(crate) file: File,
    path: PathBuf,
    destination: PathBuf,
}

impl AtomicFile {
    pub(crate) fn beside(path: &Path) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let mut destination = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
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
        let atomic_file = loop {
            let name =
                format!(".memlane-{}-{}.tmp", std::process::id(), COUNT.fetch_add(1, Relaxed));
            let path = destination.with_file_name(name);
            match File::create_new(&path) {
                Ok(file) => break Self { file, path, destination },
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                Err(cause) => return Err(cause),
            }
        };
        permissions.map_or(Ok(()), |permissions| atomic_file.file.set_permissions(permissions))?;
        Ok(atomic_file)
    }

    pub(crate) fn publish(&self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, &self.destination)?;
        // The file is whole either way, and not every system can sync a folder.
        let _ = self.destination.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
