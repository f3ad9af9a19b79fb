//! One end of a pipeline, before the pipeline runs.

use std::path::{Path, PathBuf};

use memlane_core::Result;

/// A source or a sink. Making one cannot fail and touches nothing, so a file is only named so far.
pub(super) enum End<T> {
    Ready(T),
    File(PathBuf),
}

impl<T> End<T> {
    pub(super) fn open(self, open_file: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        match self {
            Self::Ready(end) => Ok(end),
            Self::File(path) => open_file(&path),
        }
    }
}
