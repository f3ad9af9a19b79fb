//! The types that both libraries have.

#![forbid(unsafe_code)]

use candle_core::quantized::GgmlDType;
use candle_core::{DType, Error, Result, bail};
use memlane::checkpoint::{Dtype, TensorInfo};

const PLAIN: [(Dtype, DType); 14] = [
    (Dtype::U8, DType::U8),
    (Dtype::U32, DType::U32),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::Bf16, DType::BF16),
    (Dtype::F16, DType::F16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::F8E4M3, DType::F8E4M3),
    (Dtype::F6E2M3, DType::F6E2M3),
    (Dtype::F6E3M2, DType::F6E3M2),
    (Dtype::F4, DType::F4),
    (Dtype::F8E8M0, DType::F8E8M0),
];

const QUANTIZED: [(Dtype, GgmlDType); 15] = [
    (Dtype::F32, GgmlDType::F32),
    (Dtype::F16, GgmlDType::F16),
    (Dtype::Bf16, GgmlDType::BF16),
    (Dtype::Q4_0, GgmlDType::Q4_0),
    (Dtype::Q4_1, GgmlDType::Q4_1),
    (Dtype::Q5_0, GgmlDType::Q5_0),
    (Dtype::Q5_1, GgmlDType::Q5_1),
    (Dtype::Q8_0, GgmlDType::Q8_0),
    (Dtype::Q8_1, GgmlDType::Q8_1),
    (Dtype::Q2_K, GgmlDType::Q2K),
    (Dtype::Q3_K, GgmlDType::Q3K),
    (Dtype::Q4_K, GgmlDType::Q4K),
    (Dtype::Q5_K, GgmlDType::Q5K),
    (Dtype::Q6_K, GgmlDType::Q6K),
    (Dtype::Q8_K, GgmlDType::Q8K),
];

/// candle's type with the same bytes, if it has one.
pub(crate) fn to_candle(dtype: Dtype) -> Option<DType> {
    PLAIN.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1)
}

pub(crate) fn from_candle(dtype: DType) -> Option<Dtype> {
    PLAIN.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0)
}

/// Whether candle can count and copy elements of this type. Of the others it only holds the bytes.
pub(crate) fn has_elements(dtype: DType) -> bool {
    use DType::{BF16, F8E4M3, F16, F32, F64, I16, I32, I64, U8, U32};
    matches!(dtype, U8 | U32 | I16 | I32 | I64 | BF16 | F16 | F32 | F64 | F8E4M3)
}

/// Fails as candle does for a tensor that it cannot load. It takes `U16`, which it widens.
pub(crate) fn check_loadable(tensor: &TensorInfo) -> Result<()> {
    use safetensors::Dtype as Stored;
    let unsupported = match tensor.dtype() {
        dtype if dtype == Dtype::U16 || to_candle(dtype).is_some() => return Ok(()),
        Dtype::Bool => Stored::BOOL,
        Dtype::I8 => Stored::I8,
        Dtype::U64 => Stored::U64,
        Dtype::C64 => Stored::C64,
        Dtype::F8E5M2 => Stored::F8_E5M2,
        Dtype::F8E4M3Fnuz => Stored::F8_E4M3FNUZ,
        Dtype::F8E5M2Fnuz => Stored::F8_E5M2FNUZ,
        dtype => bail!("tensor {:?} is quantized as {dtype}: use `load_gguf`", tensor.name()),
    };
    Err(Error::UnsupportedSafeTensorDtype(unsupported))
}

pub(crate) fn to_ggml(tensor: &TensorInfo) -> Result<GgmlDType> {
    let (name, dtype) = (tensor.name(), tensor.dtype());
    // With another size of block, candle would read past the data.
    let is_same = |pair: &&(Dtype, GgmlDType)| {
        pair.0 == dtype
            && (pair.1.block_size(), pair.1.type_size()) == (dtype.block_len(), dtype.block_bytes())
    };
    match QUANTIZED.iter().find(is_same) {
        Some(pair) => Ok(pair.1),
        None => bail!("{:?}: tensor {name:?} is {dtype}, which no `QTensor` holds", tensor.path()),
    }
}
