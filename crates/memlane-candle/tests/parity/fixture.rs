//! Files to load, and ways to compare what both libraries make of them.

use std::mem::{Discriminant, discriminant};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use candle_core::{CpuStorage, DType, Device, Error, IndexOp, Storage, Tensor};
use candle_nn::VarBuilder;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::TempDir;

/// The types of which candle can copy elements.
pub(crate) const DTYPES: [DType; 10] = [
    DType::U8,
    DType::U32,
    DType::I16,
    DType::I32,
    DType::I64,
    DType::BF16,
    DType::F16,
    DType::F32,
    DType::F64,
    DType::F8E4M3,
];

/// A tensor's name, stored type and shape.
pub(crate) type Entry = (String, Dtype, Vec<usize>);

/// Bytes that differ from place to place and from seed to seed. No float made of them is a NaN.
pub(crate) fn noise(len: usize, seed: usize) -> Vec<u8> {
    let mut state = seed as u64 * 2 + 1;
    let mut next = || {
        state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
        (state >> 56) as u8 & 0xbf
    };
    // A prime, so that a misplaced copy shows.
    let period: Vec<u8> = (0..len.min(65_537)).map(|_| next()).collect();
    let mut bytes = period.repeat(len.div_ceil(65_537));
    bytes.truncate(len);
    bytes
}

pub(crate) fn random(dtype: DType, shape: &[usize], seed: usize) -> Result<Tensor> {
    let bytes = noise(shape.iter().product::<usize>() * dtype.size_in_bytes(), seed);
    Ok(Tensor::from_raw_buffer(&bytes, dtype, shape, &Device::Cpu)?)
}

/// Random values of either sign, from 1/128 to 1/32, which pack as real weights do.
pub(crate) fn weights(len: usize, seed: usize) -> Result<Tensor> {
    let mut bytes = noise(2 * len, seed);
    bytes.iter_mut().skip(1).step_by(2).for_each(|high| *high = *high & 0x80 | 0x3c);
    Ok(Tensor::from_raw_buffer(&bytes, DType::BF16, &[len], &Device::Cpu)?)
}

/// Views of a tensor of 6 by 8 by 10 or more.
pub(crate) fn views(whole: &Tensor) -> Result<Vec<Tensor>> {
    let flat = whole.flatten_all()?;
    Ok(vec![
        whole.clone(),
        whole.i(2..5)?,
        whole.i((1, 2, 3))?,
        whole.narrow(1, 4, 0)?,
        whole.i((.., 1..7, 3..))?.permute((2, 0, 1))?,
        whole.i((.., .., 4))?,
        whole.i((3, .., 2..3))?.broadcast_as((3, whole.dim(1)?, 5))?,
        flat.narrow(0, 3, 20)?.reshape((4, 5))?.t()?,
        flat.narrow(0, 1, 40)?.unfold(0, 4, 2)?,
    ])
}

/// Every type that candle loads, and shapes from no bytes to several MiB.
pub(crate) fn every_kind() -> Vec<Entry> {
    let others = [Dtype::U16, Dtype::F4, Dtype::F6_E2M3, Dtype::F6_E3M2, Dtype::F8_E8M0];
    let dtypes = DTYPES.map(Dtype::from).into_iter().chain(others);
    let mut entries: Vec<_> = dtypes.map(|it| (format!("of.{it}"), it, vec![6, 8])).collect();
    entries.extend([
        ("scalar".to_owned(), Dtype::F32, vec![]),
        ("empty".to_owned(), Dtype::F16, vec![0, 3]),
        ("odd".to_owned(), Dtype::U8, vec![3]),
        ("large".to_owned(), Dtype::BF16, vec![2, 1026, 1022]),
    ]);
    entries
}

/// Layers of a matrix of `rows` by 1,024, a bias, and a buffer that no model asks for.
pub(crate) fn layers(count: usize, rows: usize) -> Vec<Entry> {
    let layer = |n| {
        [("weight", vec![rows, 1024]), ("bias", vec![rows]), ("unused", vec![rows, 64])]
            .map(|(role, shape)| (format!("layers.{n}.{role}"), Dtype::BF16, shape))
    };
    (0..count).flat_map(layer).collect()
}

pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, entries: &[Entry], seed: usize) -> Result<PathBuf> {
        let bytes = |((_, dtype, shape), seed): (&Entry, usize)| {
            noise(shape.iter().product::<usize>() * dtype.bitsize() / 8, seed)
        };
        let data: Vec<_> = entries.iter().zip(1000 * seed..).map(bytes).collect();
        let views = (entries.iter().zip(&data))
            .map(|((name, dtype, shape), data)| {
                Ok((name, TensorView::new(*dtype, shape.clone(), data)?))
            })
            .collect::<Result<Vec<_>>>()?;
        safetensors::serialize_to_file(views, None, &self.path(name))?;
        Ok(self.path(name))
    }
}

pub(crate) fn stock_builder(
    paths: &[impl AsRef<Path>],
    dtype: DType,
    device: &Device,
) -> candle_core::Result<VarBuilder<'static>> {
    // SAFETY: no test changes a file while it is mapped.
    unsafe { VarBuilder::from_mmaped_safetensors(paths, dtype, device) }
}

/// The elements' bytes in row-major order, fetched by candle alone.
fn bytes_of(tensor: &Tensor) -> Result<Vec<u8>> {
    if tensor.elem_count() == 0 {
        return Ok(Vec::new());
    }
    // candle cannot download these types.
    #[cfg(feature = "cuda")]
    if let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 {
        use candle_core::cuda::CudaStorageSlice::{F4, F6E2M3, F6E3M2, F8E8M0};
        if let F4(bytes) | F6E2M3(bytes) | F6E3M2(bytes) | F8E8M0(bytes) = &storage.slice {
            return Ok(storage.device.clone_dtoh(bytes)?);
        }
    }
    let tensor = tensor.to_device(&Device::Cpu)?;
    if let Storage::Cpu(
        CpuStorage::F4(bytes)
        | CpuStorage::F6E2M3(bytes)
        | CpuStorage::F6E3M2(bytes)
        | CpuStorage::F8E8M0(bytes),
    ) = &*tensor.storage_and_layout().0
    {
        return Ok(bytes.clone());
    }
    Ok(safetensors::View::data(&tensor).into_owned())
}

pub(crate) fn check_equal(ours: &Tensor, theirs: &Tensor, what: &str) -> Result<()> {
    let describe = |it: &Tensor| (it.dims().to_vec(), it.dtype(), it.device().location());
    ensure!(
        describe(ours) == describe(theirs),
        "{what}: {:?}, not {:?}",
        describe(ours),
        describe(theirs)
    );
    ensure!(bytes_of(ours)? == bytes_of(theirs)?, "{what}: the bytes differ");
    Ok(())
}

/// The variants of an error, from the outermost in.
fn kinds(error: &Error) -> Vec<Discriminant<Error>> {
    match error {
        Error::WithBacktrace { inner, .. } => kinds(inner),
        Error::WithPath { inner, .. } => [vec![discriminant(error)], kinds(inner)].concat(),
        _ => vec![discriminant(error)],
    }
}

/// Both calls failed in the same way, and our message has `word`.
#[track_caller]
pub(crate) fn assert_same_error<A, B>(
    ours: candle_core::Result<A>,
    theirs: candle_core::Result<B>,
    word: &str,
) {
    let (Some(ours), Some(theirs)) = (ours.err(), theirs.err()) else { panic!("a call succeeded") };
    assert_eq!(kinds(&ours), kinds(&theirs), "{ours}\nagainst\n{theirs}");
    assert!(ours.to_string().contains(word), "{ours}");
}

#[track_caller]
pub(crate) fn assert_refused<T>(outcome: candle_core::Result<T>, word: &str) {
    let Err(error) = outcome else { panic!("the call succeeded") };
    assert!(error.to_string().contains(word), "{error}");
}
