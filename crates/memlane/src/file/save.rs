//! Saves memory to a file.

#![forbid(unsafe_code)]

use std::path::Path;

use bytemuck::Pod;
use memlane_core::Result;

use super::AtomicFile;
use crate::context::Stream;
use crate::memory::{Source, Span};

impl Stream {
    /// Writes memory to a file, and returns once it is on the disk.
    ///
    /// Like [`std::fs::write`], it refuses a protected file, follows symlinks, and keeps a file's
    /// owner, mode, ACL and extended attributes. Unlike it, it leaves the path alone until every
    /// byte is written, and then renames the new file into place. So the file appears whole or not
    /// at all, and other hard links keep the old contents.
    ///
    /// Where a rename is not allowed, or would lose the owner or an attribute, the finished bytes
    /// are copied into the old file, and a reader may see that under way. See
    /// [`FileLoader`](crate::FileLoader) for an example.
    ///
    /// # Errors
    /// `Io` with the path and the cause, also for a pipe or a device. Whatever was at the path is
    /// then still there.
    pub fn save<T: Pod>(&self, source: &impl Source<T>, path: impl AsRef<Path>) -> Result<()> {
        self.save_span(source.span(), path.as_ref())
    }

    fn save_span(&self, source: Span<'_>, path: &Path) -> Result<()> {
        self.reaching(source)?;
        source.check_host_access(false)?;
        let file = AtomicFile::create(path)?;
        self.write_spans([source].into_iter(), &file, 0, &mut |_| {})?;
        file.publish()
    }
}
