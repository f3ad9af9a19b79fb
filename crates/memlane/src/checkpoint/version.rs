//! Telling whether a file is still the one whose header was read.
//!
//! Its size and modification time are not enough: `cp -p`, rsync and container images all give a new
//! file an old time, and new weights for the same model have the same size.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::os;

/// How many of a file's first bytes are compared.
const SAMPLE_BYTES: usize = 4096;

/// A file as it was when it was opened.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct FileVersion {
    pub(super) path: PathBuf,
    pub(super) len: u64,
    modified: Option<SystemTime>,
    /// It tells two files apart even where the second was given the inode number of the first.
    created: Option<SystemTime>,
    inode: Inode,
    /// A hash of its extended attributes. Indexers, backup tools and container runtimes set those.
    extended: Option<u64>,
    /// A hash of its first bytes, for file systems whose clocks are too coarse to show a write.
    sample: u64,
}

/// All zeros on a system that has none.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Inode {
    device_and_number: (u64, u64),
    /// The ctime, which every write moves and no program can set back.
    changed: (i64, i64),
    /// Links, mode, owner and group. A change to these moves the ctime too, but leaves the data alone.
    attributes: (u64, u32, u32, u32),
}

impl FileVersion {
    pub(super) fn of(file: &File, path: &Path) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self {
            path: path.to_owned(),
            len: found.len(),
            modified: found.modified().ok(),
            created: found.created().ok(),
            inode: Inode::of(&found),
            extended: os::hash_extended_attributes(file),
            sample: sample(file)?,
        })
    }

    /// Whether `file` is this version still.
    pub(super) fn is_of(&self, file: &File) -> io::Result<bool> {
        let found = file.metadata()?;
        let (before, after) = (&self.inode, Inode::of(&found));
        let looks_the_same = (self.len, self.modified, self.created)
            == (found.len(), found.modified().ok(), found.created().ok())
            && before.device_and_number == after.device_and_number
            && self.sample == sample(file)?;
        // A ctime that has moved means a write, unless something else accounts for it.
        let was_moved = || {
            !fs::metadata(&self.path)
                .is_ok_and(|found| Inode::of(&found).device_and_number == before.device_and_number)
        };
        Ok(looks_the_same
            && (before.changed == after.changed
                || before.attributes != after.attributes
                || self.extended != os::hash_extended_attributes(file)
                || was_moved()))
    }
}

impl Inode {
    #[cfg(unix)]
    fn of(found: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self {
            device_and_number: (found.dev(), found.ino()),
            changed: (found.ctime(), found.ctime_nsec()),
            attributes: (found.nlink(), found.mode(), found.uid(), found.gid()),
        }
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self::default()
    }
}

fn sample(file: &File) -> io::Result<u64> {
    let (mut bytes, mut filled) = ([0; SAMPLE_BYTES], 0);
    while filled < SAMPLE_BYTES {
        match os::read_at(file, &mut bytes[filled..], filled as u64) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    Ok(hasher.finish())
}
