//! An open file to load from. Every error names its path.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use memlane_core::{Error, ErrorKind, Result};

use crate::os;

pub(crate) struct Input {
    path: PathBuf,
    pub(crate) file: File,
    /// `None` for a pipe and its like.
    pub(crate) len: Option<u64>,
    /// The same file, past the cache.
    direct: Option<File>,
    refused: AtomicBool,
    /// The latest part of an input that can only be read in order.
    ahead: Option<Vec<u8>>,
}

/// Paths are shown quoted and escaped, since a name can hold anything.
#[cold]
fn cannot_read(path: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot read {path:?}"), cause)
}

impl Input {
    pub(crate) fn open(path: &Path, direct: bool) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if metadata.is_dir() {
                return Err(folder());
            }
            let len = metadata.is_file().then_some(metadata.len());
            let direct = (direct && len.is_some()).then(|| os::reopen(&file, true)).flatten();
            let refused = AtomicBool::new(false);
            Ok(Self { path: path.to_owned(), file, len, direct, refused, ahead: None })
        };
        open().map_err(|cause| cannot_read(path, cause))
    }

    /// Opens a file that has a size. A pipe is refused unopened, since opening one can block.
    pub(super) fn open_sized(path: &Path, direct: bool) -> Result<Self> {
        size_of_file(path)?;
        Self::open(path, direct)
    }

    /// The same file, through the cache, as a second `open` would give it.
    pub(super) fn reopen(&self) -> Option<Self> {
        let (path, file) = (self.path.clone(), os::reopen(&self.file, false)?);
        let refused = AtomicBool::new(false);
        Some(Self { path, file, len: self.len, direct: None, refused, ahead: None })
    }

    /// Tells it from the others that are open.
    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(super) fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    pub(super) fn loading(&self) -> String {
        format!("loading {:?}", self.path)
    }

    pub(super) fn check_range(&self, range: &Range<u64>) -> Result<usize> {
        check_range(&self.path, self.len.unwrap_or(0), range)
    }

    /// Takes up to `most` more bytes of a pipe or its like, and returns how many: fewer only at its
    /// end. Until the next call, [`Self::read`] sees just those, as if they were a file.
    pub(super) fn read_ahead(&mut self, most: usize) -> Result<usize> {
        self.direct = None;
        let ahead = self.ahead.get_or_insert_default();
        ahead.clear();
        let outcome = (&self.file).take(most as u64).read_to_end(ahead);
        outcome.map_err(|cause| cannot_read(&self.path, cause))
    }

    /// Reads at least `needed` bytes from `offset` on into `buffer`, and perhaps up to its end. For
    /// direct I/O the offset, the buffer and its length are multiples of a page.
    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8], needed: usize) -> Result<()> {
        if let Some(ahead) = &self.ahead {
            buffer[..needed].copy_from_slice(&ahead[offset as usize..][..needed]);
            return Ok(());
        }
        let mut filled = 0;
        while filled < needed {
            let direct = self
                .direct
                .as_ref()
                .filter(|_| filled.is_multiple_of(os::PAGE) && !self.refused.load(Relaxed));
            match os::read_at(
                direct.unwrap_or(&self.file),
                &mut buffer[filled..],
                offset + filled as u64,
            ) {
                Ok(0) => return Err(self.changed(io::ErrorKind::UnexpectedEof, "shrank")),
                Ok(count) => filled += count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                // Some file systems refuse only now, and some memory cannot take direct I/O. A real
                // fault shows again through the cache.
                Err(_) if direct.is_some() => self.refused.store(true, Relaxed),
                Err(cause) => return Err(cannot_read(&self.path, cause)),
            }
        }
        Ok(())
    }

    /// Fails if the file now has bytes past `len`, so that what was loaded is not all of it.
    pub(crate) fn check_ends_at(&self, len: u64) -> Result<()> {
        match os::read_at(&self.file, &mut [0], len) {
            Ok(0) => Ok(()),
            Ok(_) => Err(self.changed(io::ErrorKind::Other, "grew")),
            Err(cause) => Err(cannot_read(&self.path, cause)),
        }
    }

    fn changed(&self, kind: io::ErrorKind, how: &str) -> Error {
        let message =
            format!("it had {} bytes, and {how} while it was read", self.len.unwrap_or(0));
        cannot_read(&self.path, io::Error::new(kind, message))
    }
}

fn folder() -> io::Error {
    io::Error::new(io::ErrorKind::IsADirectory, "it is a folder (a directory), not a file")
}

pub(super) fn size_of_file(path: &Path) -> Result<u64> {
    let metadata = fs::metadata(path).map_err(|cause| cannot_read(path, cause))?;
    if metadata.is_dir() {
        return Err(cannot_read(path, folder()));
    }
    if !metadata.is_file() {
        let message = format!("{path:?} is not a regular file, so it can only be loaded whole");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    Ok(metadata.len())
}

/// The bytes in `range`, if it lies in a file of `len`.
pub(super) fn check_range(path: &Path, len: u64, range: &Range<u64>) -> Result<usize> {
    if range.start > range.end || range.end > len {
        let message = format!("the range {range:?} is not inside {path:?}, which has {len} bytes");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    usize::try_from(range.end - range.start).map_err(|_| {
        Error::new(
            ErrorKind::SizeOverflow,
            format!("{range:?} of {path:?} is more than an address can count"),
        )
    })
}
