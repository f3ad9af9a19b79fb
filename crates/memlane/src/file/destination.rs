//! What a path that is to be written leads to, and whether it may be written.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use crate::os;

/// The longest chain of symlinks that is followed, as on Linux.
const MAX_LINKS: usize = 40;

pub(super) struct Destination {
    /// No symlink, unless it names an open descriptor.
    pub(super) path: PathBuf,
    /// The folder that the file is in.
    pub(super) folder: PathBuf,
    pub(super) existing: Existing,
}

/// What is at a destination now.
pub(super) enum Existing {
    Nothing,
    /// A regular file that may be written or replaced.
    Named(File),
    /// A regular file behind a descriptor, as in `/dev/fd/3`. Whoever holds that would not see a
    /// file that was renamed over it, and it may have no name at all.
    Open,
    /// The same, where the descriptor appends, or is this process's output.
    Log(File),
}

impl Destination {
    pub(super) fn find(name: &Path) -> io::Result<Self> {
        // The system follows the links here, so its rules for links and for access all apply.
        let old = match fs::metadata(name) {
            Ok(metadata) if metadata.is_file() => Some(open_to_write(name)?),
            Ok(metadata) if metadata.is_dir() => return Err(folder()),
            // Not opened, since that alone can block on a pipe or rewind a tape.
            Ok(_) => return Err(io::Error::other("it exists, and is not a regular file")),
            Err(cause) if cause.kind() == ErrorKind::NotFound && name != Path::new("") => None,
            Err(cause) => return Err(cause),
        };
        let path = follow_links(name)?;
        let is_descriptor = os::names_a_descriptor(&path);
        let real = is_descriptor.then(|| fs::canonicalize(&path).ok()).flatten();
        let folder = real.as_ref().unwrap_or(&path).parent().ok_or_else(folder)?.to_owned();
        let existing = match old {
            None => Existing::Nothing,
            Some(old) if is_descriptor => {
                os::open_log(&path, &old)?.map_or(Existing::Open, Existing::Log)
            }
            Some(old) => Existing::Named(old),
        };
        Ok(Self { path, folder, existing })
    }
}

/// Opens a file as `fs::write` does, but does not empty it. Linux protects other users' files in
/// shared folders only from opens that could create one.
fn open_to_write(path: &Path) -> io::Result<File> {
    match File::options().write(true).create(true).truncate(false).open(path) {
        // A program that is running may be replaced, though not written to.
        Err(cause) if cause.kind() == ErrorKind::ExecutableFileBusy => File::open(path),
        outcome => outcome,
    }
}

/// Follows the last part of a path while that is a symlink, even to a file that does not exist yet.
fn follow_links(name: &Path) -> io::Result<PathBuf> {
    let mut path = Path::new(".").join(name);
    for _ in 0..=MAX_LINKS {
        if can_only_be_a_folder(&path) {
            return Err(folder());
        }
        match fs::read_link(&path) {
            Ok(target) if !os::names_a_descriptor(&path) => {
                path.pop();
                path.push(target);
            }
            _ => return Ok(anchor(path)),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Whether it ends in `/`, `/.` or `/..`. `Path`'s own methods drop the first two.
fn can_only_be_a_folder(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    matches!(bytes.rsplit(|&byte| path::is_separator(byte.into())).next(), Some(b"" | b"." | b".."))
}

/// Makes a path absolute, so that it holds if the working directory changes. It stays relative if
/// only that works: the absolute one may be too long, or lead through a folder that is closed to us.
fn anchor(path: PathBuf) -> PathBuf {
    let works = |absolute: &PathBuf| match fs::symlink_metadata(absolute) {
        Ok(_) => true,
        Err(cause) => cause.kind() == ErrorKind::NotFound,
    };
    path::absolute(&path).ok().filter(works).unwrap_or(path)
}

fn folder() -> io::Error {
    io::Error::new(ErrorKind::IsADirectory, "it names a folder")
}
