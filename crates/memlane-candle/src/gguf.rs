//! GGUF files as candle's `QTensor`s and metadata.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use candle_core::quantized::gguf_file::Value;
use candle_core::quantized::{QStorage, QTensor};
use candle_core::{Device, Error, Result, bail};
use memlane::checkpoint::{Checkpoint, MetadataArray, MetadataValue, TensorSlice};

use crate::capture::Relaxed;
use crate::dtype::to_ggml;
use crate::error::from_memlane;
use crate::files::slices;
use crate::host::Host;

/// A loaded GGUF model. It takes the place of candle's `gguf_file::Content` and its reader.
///
/// ```
/// use candle_core::Device;
/// # use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.gguf");
/// # let ones = candle_core::Tensor::ones((2, 32), candle_core::DType::F32, &Device::Cpu)?;
/// # let (count, output) = (gguf_file::Value::U32(22), QTensor::quantize(&ones, GgmlDType::Q8_0)?);
/// # gguf_file::write(&mut std::fs::File::create(&path)?, &[("llama.block_count", &count)], &[("output.weight", &output)])?;
/// let mut gguf = memlane_candle::load_gguf(&path, &Device::cuda_if_available(0)?)?;
/// assert_eq!(gguf.metadata["llama.block_count"].to_u32()?, 22);
/// assert_eq!(gguf.take("output.weight")?.shape().dims(), [2, 32]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Gguf {
    /// As in `Content`.
    pub metadata: HashMap<String, Value>,
    /// The tensors that have not been taken.
    pub tensors: HashMap<String, QTensor>,
}

impl Gguf {
    /// Hands a tensor over, in place of `Content::tensor`. A `QTensor` cannot be cloned, so each is
    /// given once.
    ///
    /// # Errors
    /// `CannotFindTensor` if the file has none of that name, or it has been taken.
    pub fn take(&mut self, name: &str) -> Result<QTensor> {
        let missing = || Error::CannotFindTensor { path: name.to_owned() }.bt();
        self.tensors.remove(name).ok_or_else(missing)
    }
}

/// Loads every tensor of a GGUF file, or of all the parts of a split one. See [`Gguf`] for an example.
///
/// # Errors
/// `Io` for a file that cannot be read. `Msg` for one that is damaged, is not GGUF or changes
/// meanwhile, and, before anything is loaded, for a tensor of a type that candle lacks.
#[doc(alias = "from_gguf")]
pub fn load_gguf(path: impl AsRef<Path>, device: &Device) -> Result<Gguf> {
    load_all(path.as_ref(), device).map_err(|error| match error {
        Error::SafeTensor(safetensors::SafeTensorError::IoError(cause)) => Error::msg(cause),
        other => other,
    })
}

fn load_all(path: &Path, device: &Device) -> Result<Gguf> {
    let _relaxed = Relaxed::unless_captured([device])?;
    let checkpoint = Checkpoint::open(path).map_err(from_memlane)?;
    checkpoint.tensors().first().map_or(Ok(()), |tensor| check_is_gguf(tensor.path()))?;
    let slices = slices(&checkpoint)?;
    slices.iter().try_for_each(|slice| to_ggml(slice.info()).map(drop))?;
    let entry = |(key, value): (&String, _)| Ok((trimmed(key), to_value(value)?));
    let metadata = checkpoint.typed_metadata().iter().map(entry).collect::<Result<_>>()?;

    let storages = match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(card) => crate::cuda::load_quantized(&slices, card)?,
        _ => {
            let host = Host::default();
            slices.iter().map(|slice| read(&host, slice, device)).collect::<Result<Vec<_>>>()?
        }
    };
    let tensor = |(slice, storage): (&TensorSlice, _)| {
        // A `QTensor` cannot be a scalar.
        let shape = if slice.shape().is_empty() { &[1] } else { slice.shape() };
        Ok((trimmed(slice.info().name()), QTensor::new(storage, shape)?))
    };
    let tensors = slices.iter().zip(storages).map(tensor).collect::<Result<_>>()?;
    Ok(Gguf { metadata, tensors })
}

/// memlane opens either format, and in a folder that has both it takes the safetensors.
fn check_is_gguf(path: &Path) -> Result<()> {
    let mut magic = [0; 4];
    File::open(path)?.read_exact(&mut magic)?;
    if magic != *b"GGUF" {
        bail!("{path:?} is safetensors, and not GGUF; name the .gguf file");
    }
    Ok(())
}

fn read(host: &Host, slice: &TensorSlice, device: &Device) -> Result<QStorage> {
    // candle panics unless the bytes are aligned for their blocks.
    let words = host.read::<u32>(slice)?;
    let bytes = &bytemuck::cast_slice(&words)[..slice.bytes() as usize];
    QStorage::from_data(Cow::Borrowed(bytes), device, to_ggml(slice.info())?)
}

fn to_value(value: &MetadataValue) -> Result<Value> {
    Ok(match value {
        MetadataValue::U8(number) => Value::U8(*number),
        MetadataValue::I8(number) => Value::I8(*number),
        MetadataValue::U16(number) => Value::U16(*number),
        MetadataValue::I16(number) => Value::I16(*number),
        MetadataValue::U32(number) => Value::U32(*number),
        MetadataValue::I32(number) => Value::I32(*number),
        MetadataValue::U64(number) => Value::U64(*number),
        MetadataValue::I64(number) => Value::I64(*number),
        MetadataValue::F32(number) => Value::F32(*number),
        MetadataValue::F64(number) => Value::F64(*number),
        MetadataValue::Bool(flag) => Value::Bool(*flag),
        MetadataValue::String(text) => to_text(text),
        MetadataValue::Bytes(text) => to_text(text),
        MetadataValue::Array(array) => to_array(array)?,
        _ => bail!("the metadata holds a kind of value that candle lacks"),
    })
}

fn to_array(array: &MetadataArray) -> Result<Value> {
    fn each<T: Copy>(items: &[T], wrap: fn(T) -> Value) -> Vec<Value> {
        items.iter().copied().map(wrap).collect()
    }
    Ok(Value::Array(match array {
        MetadataArray::U8(items) => each(items, Value::U8),
        MetadataArray::I8(items) => each(items, Value::I8),
        MetadataArray::U16(items) => each(items, Value::U16),
        MetadataArray::I16(items) => each(items, Value::I16),
        MetadataArray::U32(items) => each(items, Value::U32),
        MetadataArray::I32(items) => each(items, Value::I32),
        MetadataArray::U64(items) => each(items, Value::U64),
        MetadataArray::I64(items) => each(items, Value::I64),
        MetadataArray::F32(items) => each(items, Value::F32),
        MetadataArray::F64(items) => each(items, Value::F64),
        MetadataArray::Bool(items) => each(items, Value::Bool),
        MetadataArray::String(items) => items.iter().map(to_text).collect(),
        MetadataArray::Bytes(items) => items.iter().map(to_text).collect(),
        MetadataArray::Array(items) => items.iter().map(to_array).collect::<Result<_>>()?,
        _ => bail!("the metadata holds a kind of array that candle lacks"),
    }))
}

/// candle drops the zeros that end a string, and replaces what is not UTF-8.
fn to_text(text: &impl AsRef<[u8]>) -> Value {
    Value::String(trimmed(&String::from_utf8_lossy(text.as_ref())))
}

/// Some writers end each string with a NUL, which candle leaves out.
fn trimmed(text: &str) -> String {
    text.trim_end_matches('\0').to_owned()
}
