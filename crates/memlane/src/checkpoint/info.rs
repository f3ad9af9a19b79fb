//! What a header says about one tensor. Its size, shape and place have been checked against each
//! other and against the file.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Dtype;
use super::file::FileVersion;

/// A tensor as its file describes it, loaded or not.
///
/// ```
/// use memlane::checkpoint::{Checkpoint, Dtype};
///
/// # let folder = "tests/data/tiny-model";
/// let checkpoint = Checkpoint::open(&folder)?;
/// let weight = checkpoint.get("linear.weight")?;
/// assert_eq!((weight.dtype(), weight.shape(), weight.bytes()), (Dtype::F32, &[2, 2][..], 16));
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorInfo {
    pub(super) name: Arc<str>,
    pub(super) dtype: Dtype,
    pub(super) shape: Arc<[usize]>,
    pub(super) file: Arc<FileVersion>,
    pub(super) range: Range<u64>,
}

impl TensorInfo {
    /// Its name, exactly as in the file. That may be any text, so print it with `{:?}` unless you
    /// trust the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Its extents, the outermost first. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The size of its data.
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The file that holds it.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Where its data lies, counted from the start of that file.
    pub fn file_range(&self) -> Range<u64> {
        self.range.clone()
    }
}

impl fmt::Debug for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorInfo")
            .field("name", &self.name)
            .field("dtype", &self.dtype)
            .field("shape", &self.shape)
            .field("path", &self.file.path)
            .field("file_range", &self.range)
            .finish()
    }
}
