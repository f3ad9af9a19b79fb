//! A part of a tensor that is still in its file, and the type that it should have on the device.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, Result};

use super::{Checkpoint, Dtype, TensorInfo};
use crate::file::{Conversion, Extent, Repeat};

/// What to load of one tensor: a range of each dimension, in the file's type or another.
///
/// It only describes, so making one reads nothing, and it may outlive its [`Checkpoint`]. Load many
/// at once with [`load_slices`](crate::FileLoader::load_slices) or
/// [`load_slices_into`](crate::FileLoader::load_slices_into). On the device each is dense and row-major.
///
/// ```
/// use memlane::checkpoint::{Checkpoint, Dtype, f16};
/// use memlane::{Context, FileLoader};
///
/// # let folder = "tests/data/tiny-model";
/// let checkpoint = Checkpoint::open(&folder)?;
/// let (rank, ranks) = (1, 2);
/// let columns = checkpoint.slice("linear.weight")?.shard(1, rank, ranks)?.convert(Dtype::F16)?;
/// assert_eq!((columns.shape(), columns.bytes()), (&[2, 1][..], 4));
///
/// let tensors = FileLoader::new(&Context::new()?).load_slices(&[columns])?;
/// assert_eq!(tensors[0].view::<f16>()?.to_vec()?, [2.0, 4.0].map(f16::from_f32));
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a slice only says what to load, and each of its methods returns a new one"]
pub struct TensorSlice {
    info: TensorInfo,
    dtype: Dtype,
    shape: Arc<[usize]>,
    /// How many of the whole tensor's elements come before the slice's first.
    first: u64,
}

impl Checkpoint {
    /// All of the tensor called `name`, as a slice to narrow, convert or load.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such tensor.
    pub fn slice(&self, name: &str) -> Result<TensorSlice> {
        self.get(name).map(TensorSlice::of)
    }
}

impl TensorSlice {
    pub(super) fn of(info: &TensorInfo) -> Self {
        Self { info: info.clone(), dtype: info.dtype, shape: Arc::clone(&info.shape), first: 0 }
    }

    /// Keeps only `range` of dimension `dim`. The range counts from this slice's start.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such dimension or range, or if it would cut one of the type's
    /// [blocks](Dtype::block_len).
    pub fn narrow(&self, dim: usize, range: Range<usize>) -> Result<Self> {
        let extent = self.extent_of(dim)?;
        if range.start > range.end || range.end > extent {
            return Err(self.refuse(format!("the range {range:?} is not inside dimension {dim}")));
        }
        let mut shape = self.shape.to_vec();
        shape[dim] = range.len();
        let mut narrowed = Self { shape: shape.into(), ..self.clone() };
        if narrowed.is_empty() {
            return Ok(narrowed);
        }
        narrowed.first += range.start as u64 * product(&self.info.shape[dim + 1..]);
        let ((run, repeats), stored) = (narrowed.runs(), self.info.dtype);
        let mut cuts = repeats.iter().map(|repeat| repeat.stride).chain([narrowed.first, run]);
        if cuts.any(|elements| !elements.is_multiple_of(stored.block_len() as u64)) {
            return Err(self.refuse(format!(
                "the range {range:?} of dimension {dim} would cut a block of {stored}, which holds {} \
                 elements",
                stored.block_len()
            )));
        }
        Ok(narrowed)
    }

    /// Cuts dimension `dim` into `ranks` equal parts, and keeps that of `rank`, counted from 0.
    ///
    /// # Errors
    /// `InvalidArgument` unless it divides evenly and `rank` is below `ranks`, and as for
    /// [`narrow`](Self::narrow).
    #[doc(alias = "chunk", alias = "tensor_parallel")]
    pub fn shard(&self, dim: usize, rank: usize, ranks: usize) -> Result<Self> {
        let extent = self.extent_of(dim)?;
        if rank >= ranks {
            return Err(self.refuse(format!("there is no rank {rank} among {ranks}")));
        }
        if !extent.is_multiple_of(ranks) {
            return Err(self.refuse(format!(
                "dimension {dim} has {extent} elements, which do not divide evenly among {ranks} ranks"
            )));
        }
        let each = extent / ranks;
        self.narrow(dim, rank * each..(rank + 1) * each)
    }

    /// Loads it as `dtype`. Values round to the nearest, ties to even, with the same bits as the
    /// `half` crate gives. They are converted once, from the file's type, so only the last call counts.
    ///
    /// # Errors
    /// `InvalidArgument` unless `dtype` is the file's own, or both are among `F32`, `F16` and `Bf16`.
    #[doc(alias = "to_dtype", alias = "cast")]
    pub fn convert(&self, dtype: Dtype) -> Result<Self> {
        let stored = self.info.dtype;
        if dtype != stored && Conversion::between(stored, dtype).is_none() {
            return Err(self.refuse(format!(
                "cannot convert {stored} to {dtype}, only among F32, F16 and BF16"
            )));
        }
        Ok(Self { dtype, ..self.clone() })
    }

    /// Its extents, the outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type that it will have on the device.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The size that it will have on the device.
    pub fn bytes(&self) -> u64 {
        if self.is_empty() { 0 } else { bytes_of(self.dtype, product(&self.shape)) }
    }

    /// The whole tensor, as its file describes it.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// Where its bytes are in the file.
    pub(super) fn extent(&self) -> Extent {
        let (stored, start) = (self.info.dtype, self.info.range.start);
        if self.is_empty() {
            return Extent::contiguous(start, 0);
        }
        let (run, mut repeats) = self.runs();
        repeats.iter_mut().for_each(|repeat| repeat.stride = bytes_of(stored, repeat.stride));
        Extent {
            offset: start + bytes_of(stored, self.first),
            // Too much for an address is refused when the memory is asked for.
            run: usize::try_from(bytes_of(stored, run)).unwrap_or(usize::MAX),
            repeats,
            conversion: Conversion::between(stored, self.dtype),
        }
    }

    /// The length of the runs of neighbouring elements that a slice with any is made of, and how
    /// they repeat. Both count elements.
    fn runs(&self) -> (u64, Vec<Repeat>) {
        let (mut run, mut stride, mut repeats) = (1, 1, Vec::new());
        for (&count, &whole) in self.shape.iter().zip(self.info.shape.iter()).rev() {
            // Until a dimension is narrowed, one index of the next follows another with no gap.
            if run == stride {
                run *= count as u64;
            } else if count > 1 {
                repeats.push(Repeat { count, stride });
            }
            stride *= whole as u64;
        }
        (run, repeats)
    }

    /// The other extents of an empty tensor may be too large to multiply.
    fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    fn extent_of(&self, dim: usize) -> Result<usize> {
        let missing = || self.refuse(format!("there is no dimension {dim}"));
        self.shape.get(dim).copied().ok_or_else(missing)
    }

    #[cold]
    fn refuse(&self, reason: String) -> Error {
        let message = format!("tensor {:?} of shape {:?}: {reason}", self.info.name(), self.shape);
        Error::new(ErrorKind::InvalidArgument, message)
    }
}

fn product(extents: &[usize]) -> u64 {
    extents.iter().map(|&extent| extent as u64).product()
}

/// The size of a whole number of blocks.
fn bytes_of(dtype: Dtype, elements: u64) -> u64 {
    elements / dtype.block_len() as u64 * dtype.block_bytes() as u64
}

impl fmt::Debug for TensorSlice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorSlice")
            .field("dtype", &self.dtype)
            .field("shape", &self.shape)
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}
