//! Copies finished bytes into a file that cannot be replaced, such as one with hard links.
//!
//! That is not atomic, so the old contents are first copied to a backup. They are put back if the
//! copy fails, and the backup stays if that fails too, or if the process is killed meanwhile.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use super::temp_file::TempFile;
use crate::os;

pub(super) fn overwrite(path: &Path, new: &TempFile) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    os::exclude_other_savers(&file);
    let backup = back_up(path).map_err(|cause| {
        let message = format!("it cannot be replaced, and backing it up failed: {cause}");
        io::Error::new(cause.kind(), message)
    })?;
    let Err(cause) = set_contents(&file, new) else { return Ok(()) };
    if set_contents(&file, &backup).is_ok() {
        return Err(cause);
    }
    let message = format!("{cause}; its old contents are in {:?}", backup.keep());
    Err(io::Error::new(cause.kind(), message))
}

fn back_up(path: &Path) -> io::Result<TempFile> {
    let backup = TempFile::backup(path.parent().unwrap_or(path))?;
    io::copy(&mut File::open(path)?, &mut backup.file())?;
    os::sync(backup.file()).map(|()| backup)
}

/// The file is cut only afterwards. It keeps its blocks until then, so the old contents can be put
/// back even on a disk that has filled up.
fn set_contents(mut file: &File, contents: &TempFile) -> io::Result<()> {
    file.rewind()?;
    file.set_len(contents.copy_to(file)?)?;
    os::sync(file)
}
