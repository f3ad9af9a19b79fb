//! A file of a checkpoint, and errors about it. Each error names the file, and none carries a
//! control code, since names and quotations in it come from whoever wrote the checkpoint.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use memlane_core::{Error, ErrorKind, Result};

pub(super) use super::version::FileVersion;
use crate::file::{Input, JobFile};

const MAX_MESSAGE: usize = 2048;

pub(super) fn open(path: &Path) -> Result<(File, FileVersion)> {
    check_regular(path)?;
    let file = File::open(path).map_err(|error| unreadable(path, error))?;
    let version = FileVersion::of(&file, path).map_err(|error| unreadable(path, error))?;
    Ok((file, version))
}

/// Tensors are read in parallel and out of order, and opening a pipe could block for ever.
fn check_regular(path: &Path) -> Result<()> {
    match fs::metadata(path).map_err(|error| unreadable(path, error))?.is_file() {
        true => Ok(()),
        false => Err(invalid(path, "this is not a regular file")),
    }
}

/// The header's offsets mean nothing in a file that has been saved again since.
impl JobFile for FileVersion {
    fn open(&self, direct: bool) -> Result<Input> {
        check_regular(&self.path)?;
        let input = Input::open(&self.path, direct)?;
        self.check_read(&input).map(|()| input)
    }

    fn check_read(&self, input: &Input) -> Result<()> {
        match self.is_of(&input.file).map_err(|error| unreadable(&self.path, error))? {
            true => Ok(()),
            false => Err(invalid(&self.path, "the file changed after its header was read")),
        }
    }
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
