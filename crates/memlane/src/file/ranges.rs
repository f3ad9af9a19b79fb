//! Loads of many ranges of files.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memlane_core::Result;

use super::input::{check_range, size_of_file};
use super::job::JobFile;
use super::{Extent, FileLoader, Input};
use crate::memory::DeviceBuffer;
use crate::tracking::Caller;

/// A range of a file's bytes.
///
/// ```
/// use memlane::prelude::*;
///
/// let header = FileRange::new("weights.bin", 0..64);
/// assert_eq!(header.range(), 0..64);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileRange {
    path: PathBuf,
    range: Range<u64>,
}

impl FileRange {
    /// The bytes at `range` in the file at `path`. Nothing is checked until it is loaded.
    pub fn new(path: impl AsRef<Path>, range: Range<u64>) -> Self {
        Self { path: path.as_ref().to_owned(), range }
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The bytes.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}

impl FileLoader<'_> {
    /// Loads each range into a buffer of its own, aligned to 256 bytes.
    ///
    /// It is one job: small ranges that are neighbours in a file share reads and copies.
    ///
    /// # Errors
    /// `InvalidArgument`, before anything is allocated, if a range is not inside its file. `Io` with
    /// the path and the cause; `OutOfMemory`.
    #[track_caller]
    pub fn load_ranges(&mut self, ranges: &[FileRange]) -> Result<Vec<DeviceBuffer<u8>>> {
        let _caller = Caller::enter();
        self.stream.shared().gate.check()?;
        let (mut files, mut known) = (Vec::<&dyn JobFile>::new(), HashMap::new());
        let mut parts = Vec::with_capacity(ranges.len());
        for FileRange { path, range } in ranges {
            if !known.contains_key(path.as_os_str()) {
                known.insert(path.as_os_str(), (files.len(), size_of_file(path)?));
                files.push(path);
            }
            let (file, len) = known[path.as_os_str()];
            parts.push((file, Extent::contiguous(range.start, check_range(path, len, range)?)));
        }
        self.load_parts(&files, &parts)
    }
}

/// Whatever file is at the path. It may grow meanwhile, as a log does.
impl JobFile for PathBuf {
    fn open(&self, direct: bool) -> Result<Input> {
        Input::open(self, direct)
    }

    fn check_read(&self, _: &Input) -> Result<()> {
        Ok(())
    }
}
