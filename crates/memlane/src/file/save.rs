//! Saves memory to a file.

#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;
use std::path::Path;

use bytemuck::Pod;
use memlane_core::{Error, Result};

use super::AtomicFile;
use crate::context::Stream;
use crate::memory::{Source, Span};
use crate::os;
use crate::staging::Grain;

impl Stream {
    /// Writes memory to a file, and returns once it is on the disk.
    ///
    /// The file appears whole or not at all. One that exists is replaced and keeps its permissions,
    /// and a symlink is followed. See [`FileLoader`](crate::FileLoader) for an example.
    ///
    /// # Errors
    /// `Io` with the path and the cause. Whatever was at the path is then still there.
    pub fn save<T: Pod>(&self, source: &impl Source<T>, path: impl AsRef<Path>) -> Result<()> {
        self.save_span(source.span(), path.as_ref())
    }

    fn save_span(&self, source: Span<'_>, path: &Path) -> Result<()> {
        let cannot_write = |cause| cannot_write(path, cause);
        let atomic_file = AtomicFile::beside(path).map_err(cannot_write)?;
        let consume = |range: Range<usize>, piece: &[u8]| {
            os::write_all_at(&atomic_file.file, piece, range.start as u64).map_err(cannot_write)
        };
        self.consume(source, Grain::Coarse { address: 0 }, &consume)?;
        atomic_file.publish().map_err(cannot_write)
    }
}

#[cold]
pub(crate) fn cannot_write(path: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot write {path:?}"), cause)
}
