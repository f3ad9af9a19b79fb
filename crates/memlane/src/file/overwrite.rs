//! Copies finished bytes into a file that cannot be replaced, such as a mount point.
//!
//! That is not atomic, so the old contents are first copied to a backup. They are put back if the
//! copy fails, and the backup stays if that fails too, or if the process is killed meanwhile.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use super::temp_file::TempFile;
use crate::os;

const SIGNATURE_BYTES: u64 = 8;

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
///
/// Its first bytes are zeros until the rest is there. Most formats, and every checkpoint's, then
/// refuse a file that is half copied.
fn set_contents(mut file: &File, contents: &TempFile) -> io::Result<()> {
    let (mut source, mut signature) = (contents.file(), Vec::new());
    source.rewind()?;
    let start = source.take(SIGNATURE_BYTES).read_to_end(&mut signature)?;
    file.rewind()?;
    file.write_all(&vec![0; start])?;
    file.set_len(start as u64 + io::copy(&mut source, &mut file)?)?;
    os::sync(file)?;
    os::write_all_at(file, &signature, 0)?;
    os::sync(file)
}
