//! Loading slices of a checkpoint's tensors into memory that cudarc owns.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaViewMut, DeviceRepr};
use memlane::checkpoint::TensorSlice;
use memlane::{Error, ErrorKind, Result, ViewMut};

use crate::call::Call;
use crate::files::FileLoader;

impl FileLoader<'_> {
    /// Loads each slice into a new `CudaSlice`, all as one job. `T` need only divide the slices'
    /// bytes, so `u8` takes any mix of types.
    ///
    /// ```no_run
    /// use memlane::checkpoint::{Checkpoint, Dtype};
    ///
    /// let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    /// let checkpoint = Checkpoint::open("model")?;
    /// let columns = checkpoint.slice("o_proj.weight")?.shard(1, 0, 4)?.convert(Dtype::F32)?;
    /// let loaded = memlane_cudarc::FileLoader::new(&stream).load_slices::<f32>(&[columns])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// It needs this crate's feature `safetensors` or `gguf`.
    ///
    /// # Errors
    /// `InvalidArgument` if a slice is not a whole number of `T`; `OutOfMemory`; or as for
    /// [`Self::load_slices_into`].
    pub fn load_slices<T: Pod + DeviceRepr>(
        &mut self,
        slices: &[TensorSlice],
    ) -> Result<Vec<CudaSlice<T>>> {
        let stream = Arc::clone(&self.stream);
        let call = Call::begin(&stream)?;
        let allocate = |slice: &TensorSlice| {
            let (bytes, size) = (slice.bytes(), size_of::<T>() as u64);
            let about = || format!("tensor {:?}, of {bytes} bytes", slice.info().name());
            if size == 0 || !bytes.is_multiple_of(size) {
                let message = format!("{}, is not a whole number of {size}-byte elements", about());
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
            // SAFETY: the slices are returned only once every byte has been written.
            unsafe { call.allocate(usize::try_from(bytes / size).unwrap_or(usize::MAX)) }
                .map_err(|error| error.context(about()))
        };
        let mut loaded = slices.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let targets = loaded.iter_mut().map(CudaSlice::as_view_mut);
        self.load_slices_into(slices.iter().cloned().zip(targets))?;
        Ok(loaded)
    }

    /// Loads each slice into its view, all as one job and from one version of the files.
    ///
    /// ```no_run
    /// use memlane::checkpoint::Checkpoint;
    ///
    /// let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    /// let checkpoint = Checkpoint::open("model")?;
    /// let (gate, up) = (checkpoint.slice("gate_proj.weight")?, checkpoint.slice("up_proj.weight")?);
    /// let mut fused = stream.alloc_zeros::<u8>((gate.bytes() + up.bytes()) as usize)?;
    /// let (first, second) = fused.split_at_mut(gate.bytes() as usize);
    /// memlane_cudarc::FileLoader::new(&stream).load_slices_into([(gate, first), (up, second)])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// It needs this crate's feature `safetensors` or `gguf`.
    ///
    /// # Errors
    /// As for [`memlane::FileLoader::load_slices_into`] and [`upload`](crate::upload).
    pub fn load_slices_into<'a, T: Pod>(
        &mut self,
        pairs: impl IntoIterator<Item = (TensorSlice, CudaViewMut<'a, T>)>,
    ) -> Result<()> {
        let (slices, mut targets): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        self.fill(targets.iter_mut().collect::<Vec<_>>(), |loader, views| {
            let views = views.into_iter().map(ViewMut::cast).collect::<Result<Vec<_>>>()?;
            loader.load_slices_into(slices.into_iter().zip(views))
        })
    }
}
