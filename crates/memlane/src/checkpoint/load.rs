//! Loading a checkpoint's tensors, or slices of them, onto a device, as one job.

use std::collections::HashMap;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, Result};

use super::{Checkpoint, Tensor, TensorSlice, Tensors};
use crate::context::Stream;
use crate::file::{FileLoader, JobFile, Part};
use crate::memory::{SpanMut, Target, ViewMut};
use crate::tracking::Caller;

impl Checkpoint {
    /// Puts each tensor in a device buffer of its own. For progress or direct I/O, use
    /// [`FileLoader::load_checkpoint`].
    ///
    /// # Errors
    /// `OutOfMemory` if the tensors do not fit, and `Io` or `InvalidData` if a file has gone or
    /// changed since it was opened. No tensor is then left on the device.
    #[track_caller]
    pub fn load(&self, on: &impl AsRef<Stream>) -> Result<Tensors> {
        let _caller = Caller::enter();
        FileLoader::new(on).load_checkpoint(self)
    }
}

impl FileLoader<'_> {
    /// As [`Checkpoint::load`], with this loader's settings. Progress counts the tensors' bytes.
    ///
    /// ```
    /// use memlane::checkpoint::Checkpoint;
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
    ///
    /// # Errors
    /// As for [`Checkpoint::load`].
    #[track_caller]
    pub fn load_checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<Tensors> {
        let _caller = Caller::enter();
        let tensors =
            self.load_tensors(checkpoint.tensors().iter().map(TensorSlice::of).collect())?;
        Ok(Tensors::new(
            tensors.into_iter(),
            checkpoint.positions.clone(),
            checkpoint.origin.clone(),
        ))
    }

    /// Puts each slice in a device buffer of its own, as one job, and returns them in the same order.
    /// Only the slices' bytes reach the device, and progress counts those. See [`TensorSlice`] for an
    /// example.
    ///
    /// # Errors
    /// As for [`Checkpoint::load`].
    #[track_caller]
    pub fn load_slices(&mut self, slices: &[TensorSlice]) -> Result<Vec<Tensor>> {
        let _caller = Caller::enter();
        self.load_tensors(slices.to_vec())
    }

    fn load_tensors(&mut self, slices: Vec<TensorSlice>) -> Result<Vec<Tensor>> {
        let (files, parts) = locate(&slices);
        let buffers = self.load_parts(&files, &parts)?;
        Ok(slices.into_iter().zip(buffers).map(|(slice, data)| Tensor::new(slice, data)).collect())
    }

    /// Fills each target with its slice, as one job, and writes no other byte. That serves fused
    /// weights, stacked experts, and new weights for a model that is running: work on a target that
    /// was started earlier sees the old bytes, and later work the new.
    /// [`ViewMut::into_split_at`] cuts a buffer into any number of targets.
    ///
    /// ```
    /// use memlane::checkpoint::{Checkpoint, Dtype};
    /// use memlane::prelude::*;
    ///
    /// # let folder = "tests/data/tiny-model";
    /// let ctx = Context::new()?;
    /// let checkpoint = Checkpoint::open(&folder)?;
    /// let mut fused = DeviceBuffer::<f32>::zeros(&ctx, 6);
    /// let (weight, bias) = fused.split_at_mut(4);
    /// FileLoader::new(&ctx).load_slices_into([
    ///     (checkpoint.slice("linear.weight")?, weight.cast()?),
    ///     (checkpoint.slice("linear.bias")?.convert(Dtype::F32)?, bias.cast()?),
    /// ])?;
    /// assert_eq!(fused.to_vec()?, [1.0, 2.0, 3.0, 4.0, 1.0, -1.0]);
    /// # Ok::<(), memlane::Error>(())
    /// ```
    ///
    /// # Errors
    /// Before any target is changed: `LengthMismatch` unless each has its slice's
    /// [`bytes`](TensorSlice::bytes), `AccessDenied`, `Asleep`, and `Io` or `InvalidData` if a file
    /// has gone or changed since it was opened.
    ///
    /// A file that fails, or is written to, while the job runs gives one of the last two as well, and
    /// the targets may then be part written. `Ok` means that the files still look as they did when they
    /// were opened: the manual's page on checkpoints says what is compared.
    pub fn load_slices_into<'a>(
        &mut self,
        pairs: impl IntoIterator<Item = (TensorSlice, ViewMut<'a, u8>)>,
    ) -> Result<()> {
        let (slices, mut targets): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        self.fill(&slices, &mut targets)
    }

    fn fill(&mut self, slices: &[TensorSlice], targets: &mut [ViewMut<'_, u8>]) -> Result<()> {
        for (slice, target) in slices.iter().zip(&*targets) {
            if slice.bytes() != target.len() as u64 {
                let message = format!(
                    "tensor {:?}, as {} {:?}, takes {} bytes, but its target has {}",
                    slice.info().name(),
                    slice.dtype(),
                    slice.shape(),
                    slice.bytes(),
                    target.len(),
                );
                return Err(Error::new(ErrorKind::LengthMismatch, message));
            }
        }
        let (files, parts) = locate(slices);
        let spans = targets.iter_mut().map(span_of);
        self.load_parts_into(&files, parts.iter().zip(spans).collect())
    }
}

fn span_of(target: &mut impl Target<u8>) -> SpanMut<'_> {
    target.span_mut()
}

/// The slices' files, each once, and where in those each slice is.
fn locate(slices: &[TensorSlice]) -> (Vec<&dyn JobFile>, Vec<Part>) {
    let (mut files, mut numbers) = (Vec::<&dyn JobFile>::new(), HashMap::new());
    let mut parts = Vec::with_capacity(slices.len());
    for neighbours in slices.chunk_by(|a, b| Arc::ptr_eq(&a.info().file, &b.info().file)) {
        let file = &*neighbours[0].info().file;
        let number = *numbers.entry(file).or_insert_with(|| {
            files.push(file);
            files.len() - 1
        });
        parts.extend(neighbours.iter().map(|slice| (number, slice.extent())));
    }
    (files, parts)
}
