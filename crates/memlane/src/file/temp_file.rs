//! A temporary file. It has no name where the system allows, so that even a killed process leaves
//! nothing behind. Otherwise it has a hidden name, which is removed when it is dropped.

#![forbid(unsafe_code)]

use std::env;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::os;

/// Less the umask, as for any new file.
const SHARED: u32 = 0o666;
const PRIVATE: u32 = 0o600;

pub(super) struct TempFile {
    file: File,
    folder: PathBuf,
    /// Set exactly while that name is ours. Once it is renamed, another process may take it.
    name: Option<PathBuf>,
}

impl TempFile {
    /// A file with the mode, group and ACL that any new one in `folder` gets.
    pub(super) fn for_new_file(folder: &Path) -> io::Result<Self> {
        Self::new(folder, SHARED).or_else(|cause| match cause.kind() {
            // The folder's path leaves room for a short name, but not for ours.
            ErrorKind::InvalidFilename => Self::new(&env::temp_dir(), PRIVATE),
            _ => Err(cause),
        })
    }

    /// A file that only its owner can read, in `folder` if that takes new files.
    pub(super) fn private(folder: &Path) -> io::Result<Self> {
        in_or_elsewhere(folder, |folder| Self::new(folder, PRIVATE))
    }

    /// Like [`Self::private`], but with a name that ends in `.old`.
    pub(super) fn backup(folder: &Path) -> io::Result<Self> {
        in_or_elsewhere(folder, |folder| Self::named(folder, PRIVATE, "old"))
    }

    fn new(folder: &Path, mode: u32) -> io::Result<Self> {
        match os::create_unnamed(folder, mode) {
            Some(file) => Ok(Self { file, folder: folder.to_owned(), name: None }),
            None => Self::named(folder, mode, "tmp"),
        }
    }

    fn named(folder: &Path, mode: u32, ending: &str) -> io::Result<Self> {
        let (file, name) = with_new_name(folder, ending, |name| os::create_new(name, mode))?;
        Ok(Self { file, folder: folder.to_owned(), name: Some(name) })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Whether it has a name, by which another program could change it.
    pub(super) fn is_named(&self) -> bool {
        self.name.is_some()
    }

    pub(super) fn is_in(&self, folder: &Path) -> bool {
        self.folder == folder
    }

    /// Writes all of it at `target`'s position, and returns its length.
    pub(super) fn copy_to(&self, mut target: &File) -> io::Result<u64> {
        (&self.file).rewind()?;
        io::copy(&mut &self.file, &mut target)
    }

    /// Makes it the file at `path`, in one step.
    pub(super) fn persist(&mut self, path: &Path) -> io::Result<()> {
        if path.parent().is_none_or(|folder| !self.is_in(folder)) {
            return Err(ErrorKind::CrossesDevices.into());
        }
        if self.name.is_none() {
            // A link never replaces a file. For that it needs a name first, for a moment.
            if os::link_unnamed(&self.file, path).is_ok() {
                return Ok(());
            }
            match with_new_name(&self.folder, "tmp", |name| os::link_unnamed(&self.file, name)) {
                Ok(((), name)) => self.name = Some(name),
                Err(_) => *self = self.named_copy()?,
            }
        }
        self.name.iter().try_for_each(|name| fs::rename(name, path))?;
        self.name = None;
        Ok(())
    }

    /// For a mount or a sandbox that has unnamed files, but no links.
    fn named_copy(&self) -> io::Result<Self> {
        let copy =
            Self::named(&self.folder, PRIVATE, "tmp").map_err(|cause| match cause.kind() {
                ErrorKind::InvalidFilename => ErrorKind::Unsupported.into(),
                _ => cause,
            })?;
        os::copy_attributes(&self.file, &copy.file).map_err(|_| ErrorKind::Unsupported)?;
        self.copy_to(&copy.file)?;
        os::sync(&copy.file).map(|()| copy)
    }

    /// Leaves a named file where it is, and returns that name.
    pub(super) fn keep(mut self) -> PathBuf {
        self.name.take().unwrap_or_default()
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::remove_file(name);
        }
    }
}

/// Falls back on the system's folder for temporary files, unless the trouble is a lack of room.
fn in_or_elsewhere(
    folder: &Path,
    create: impl Fn(&Path) -> io::Result<TempFile>,
) -> io::Result<TempFile> {
    create(folder).or_else(|cause| match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Err(cause),
        _ => create(&env::temp_dir()).map_err(|_| {
            let message = format!("no temporary file can be made beside it: {cause}");
            io::Error::new(cause.kind(), message)
        }),
    })
}

/// Calls `create` with random hidden names until one is free. A process id would not tell savers
/// apart, since each container, and each machine that shares the mount, has its own.
fn with_new_name<R>(
    folder: &Path,
    ending: &str,
    create: impl Fn(&Path) -> io::Result<R>,
) -> io::Result<(R, PathBuf)> {
    loop {
        // A forked child starts with its parent's random state.
        let random = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        let name = folder.join(format!(".memlane-{random:016x}.{ending}"));
        match create(&name) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome.map(|made| (made, name)),
        }
    }
}
