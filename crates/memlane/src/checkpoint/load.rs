//! Loading a checkpoint's tensors onto a device, as one job.

use std::sync::Arc;

use memlane_core::Result;

use super::{Checkpoint, Tensor, Tensors};
use crate::context::Stream;
use crate::file::{FileLoader, FileRange};

impl Checkpoint {
    /// Puts each tensor in a device buffer of its own. For progress or direct I/O, use
    /// [`FileLoader::load_checkpoint`].
    ///
    /// # Errors
    /// `OutOfMemory` if the tensors do not fit, and `Io` or `InvalidData` if a file has gone or
    /// changed since it was opened. No tensor is then left on the device.
    pub fn load(&self, on: &impl AsRef<Stream>) -> Result<Tensors> {
        FileLoader::new(on).load_checkpoint(self)
    }
}

impl FileLoader<'_> {
    /// As [`Checkpoint::load`], with this loader's settings. Progress counts the tensors' bytes.
    ///
    /// ```
    /// use memlane::safetensors::Checkpoint;
    /// use memlane::{Context, FileLoader};
    ///
    /// # let folder = "tests/data/tiny-model";
    /// let ctx = Context::new()?;
    /// let tensors = FileLoader::new(&ctx)
    ///     .direct_io(true)
    ///     .on_progress(|done, total| println!("{done} of {total:?} bytes"))
    ///     .load_checkpoint(&Checkpoint::open(&folder)?)?;
    /// assert_eq!(tensors.len(), 2);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    pub fn load_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<Tensors> {
        let tensors = checkpoint.tensors();
        let ranges: Vec<_> = tensors
            .iter()
            .map(|tensor| FileRange::new(tensor.path(), tensor.file_range()))
            .collect();
        let buffers = self.load_ranges(&ranges);
        // Afterwards, to see a change during the load too; and it explains a failure best.
        for shard in tensors.chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file)) {
            shard[0].file.check_unchanged()?;
        }
        let loaded =
            tensors.iter().zip(buffers?).map(|(info, data)| Tensor::new(info.clone(), data));
        Ok(Tensors::new(loaded, checkpoint.positions.clone(), checkpoint.origin.clone()))
    }
}
