//! A file of a checkpoint, and errors about it. Each error names the file, and none carries a
//! control code, since names and quotations in it come from whoever wrote the checkpoint.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memlane_core::{Error, ErrorKind, Result};

const MAX_MESSAGE: usize = 2048;

/// A file as it was when it was opened.
#[derive(Debug, PartialEq)]
pub(super) struct FileVersion {
    pub(super) path: PathBuf,
    pub(super) len: u64,
    modified: Option<SystemTime>,
}

impl FileVersion {
    fn of(path: &Path) -> Result<Self> {
        let found = fs::metadata(path).map_err(|error| unreadable(path, error))?;
        // Tensors are read in parallel and out of order, and opening a pipe could block for ever.
        if !found.is_file() {
            return Err(invalid(path, "this is not a regular file"));
        }
        Ok(Self { path: path.to_owned(), len: found.len(), modified: found.modified().ok() })
    }

    /// The header's offsets mean nothing in a file that has been saved again since.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        match Self::of(&self.path)? == *self {
            true => Ok(()),
            false => Err(invalid(&self.path, "the file changed after its header was read")),
        }
    }
}

pub(super) fn open(path: &Path) -> Result<(File, FileVersion)> {
    let version = FileVersion::of(path)?;
    Ok((File::open(path).map_err(|error| unreadable(path, error))?, version))
}

/// The caller has checked `range` against a limit.
pub(super) fn read(file: &mut File, path: &Path, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let outcome = file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(&mut bytes));
    outcome.map(|()| bytes).map_err(|error| unreadable(path, error))
}

pub(super) fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::io(format!("cannot read {path:?}"), error)
}

pub(super) fn invalid(path: &Path, reason: impl AsRef<str>) -> Error {
    let message = format!("{path:?}: {}", printable(reason.as_ref()));
    Error::new(ErrorKind::InvalidData, message)
}

fn printable(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        if shown.len() >= MAX_MESSAGE {
            return shown + "...";
        }
        match letter {
            '"' | '\'' | '\\' => shown.push(letter),
            _ => shown.extend(letter.escape_debug()),
        }
    }
    shown
}
