//! Every element type that memlane knows, with its size and its names.

use super::DlpackType;
use super::tensor::Dtype;

pub(super) struct ElementType {
    /// The fewest elements that can be stored alone.
    pub(super) block_len: usize,
    pub(super) block_bytes: usize,
    /// Its variant and its name in a checkpoint, if checkpoints have it.
    pub(super) dtype: Option<(Dtype, &'static str)>,
    /// Its variant, its `DLDataTypeCode` and NumPy's name for it, if it can be exchanged by DLPack.
    pub(super) dlpack: Option<(DlpackType, u8, &'static str)>,
    /// Its `ggml_type`, if GGUF has it.
    pub(super) ggml: Option<u32>,
}

impl ElementType {
    pub(super) const fn bits(&self) -> usize {
        (8 * self.block_bytes).div_ceil(self.block_len)
    }

    const fn ggml(self, number: u32) -> Self {
        Self { ggml: Some(number), ..self }
    }
}

/// A type whose elements each take `bits`.
const fn row(
    bits: usize,
    dtype: Option<(Dtype, &'static str)>,
    dlpack: Option<(DlpackType, u8, &'static str)>,
) -> ElementType {
    let mut block_len = 1;
    while !(block_len * bits).is_multiple_of(8) {
        block_len *= 2;
    }
    ElementType { block_len, block_bytes: block_len * bits / 8, dtype, dlpack, ggml: None }
}

/// A format that stores `len` elements in `bytes`, with the scales that they share.
const fn blocks(len: usize, bytes: usize, dtype: Dtype, name: &'static str) -> ElementType {
    let dtype = Some((dtype, name));
    ElementType { block_len: len, block_bytes: bytes, dtype, dlpack: None, ggml: None }
}

/// It starts with every [`Dtype`] in the order of that enum, so a variant is its row's index.
pub(super) const TABLE: &[ElementType] = &[
    row(8, Some((Dtype::Bool, "BOOL")), Some((DlpackType::Bool, 6, "bool"))),
    row(8, Some((Dtype::U8, "U8")), Some((DlpackType::U8, 1, "uint8"))),
    row(8, Some((Dtype::I8, "I8")), Some((DlpackType::I8, 0, "int8"))).ggml(24),
    row(16, Some((Dtype::U16, "U16")), Some((DlpackType::U16, 1, "uint16"))),
    row(16, Some((Dtype::I16, "I16")), Some((DlpackType::I16, 0, "int16"))).ggml(25),
    row(32, Some((Dtype::U32, "U32")), Some((DlpackType::U32, 1, "uint32"))),
    row(32, Some((Dtype::I32, "I32")), Some((DlpackType::I32, 0, "int32"))).ggml(26),
    row(64, Some((Dtype::U64, "U64")), Some((DlpackType::U64, 1, "uint64"))),
    row(64, Some((Dtype::I64, "I64")), Some((DlpackType::I64, 0, "int64"))).ggml(27),
    row(4, Some((Dtype::F4, "F4")), None),
    row(6, Some((Dtype::F6E2M3, "F6_E2M3")), None),
    row(6, Some((Dtype::F6E3M2, "F6_E3M2")), None),
    row(8, Some((Dtype::F8E4M3, "F8_E4M3")), Some((DlpackType::F8E4M3Fn, 10, "float8_e4m3fn"))),
    row(
        8,
        Some((Dtype::F8E4M3Fnuz, "F8_E4M3FNUZ")),
        Some((DlpackType::F8E4M3Fnuz, 11, "float8_e4m3fnuz")),
    ),
    row(8, Some((Dtype::F8E5M2, "F8_E5M2")), Some((DlpackType::F8E5M2, 12, "float8_e5m2"))),
    row(
        8,
        Some((Dtype::F8E5M2Fnuz, "F8_E5M2FNUZ")),
        Some((DlpackType::F8E5M2Fnuz, 13, "float8_e5m2fnuz")),
    ),
    row(8, Some((Dtype::F8E8M0, "F8_E8M0")), Some((DlpackType::F8E8M0Fnu, 14, "float8_e8m0fnu"))),
    row(16, Some((Dtype::F16, "F16")), Some((DlpackType::F16, 2, "float16"))).ggml(1),
    row(16, Some((Dtype::Bf16, "BF16")), Some((DlpackType::Bf16, 4, "bfloat16"))).ggml(30),
    row(32, Some((Dtype::F32, "F32")), Some((DlpackType::F32, 2, "float32"))).ggml(0),
    row(64, Some((Dtype::F64, "F64")), Some((DlpackType::F64, 2, "float64"))).ggml(28),
    row(64, Some((Dtype::C64, "C64")), Some((DlpackType::Complex64, 5, "complex64"))),
    blocks(32, 18, Dtype::Q4_0, "Q4_0").ggml(2),
    blocks(32, 20, Dtype::Q4_1, "Q4_1").ggml(3),
    blocks(32, 22, Dtype::Q5_0, "Q5_0").ggml(6),
    blocks(32, 24, Dtype::Q5_1, "Q5_1").ggml(7),
    blocks(32, 34, Dtype::Q8_0, "Q8_0").ggml(8),
    blocks(32, 36, Dtype::Q8_1, "Q8_1").ggml(9),
    blocks(256, 84, Dtype::Q2_K, "Q2_K").ggml(10),
    blocks(256, 110, Dtype::Q3_K, "Q3_K").ggml(11),
    blocks(256, 144, Dtype::Q4_K, "Q4_K").ggml(12),
    blocks(256, 176, Dtype::Q5_K, "Q5_K").ggml(13),
    blocks(256, 210, Dtype::Q6_K, "Q6_K").ggml(14),
    blocks(256, 292, Dtype::Q8_K, "Q8_K").ggml(15),
    blocks(256, 66, Dtype::IQ2_XXS, "IQ2_XXS").ggml(16),
    blocks(256, 74, Dtype::IQ2_XS, "IQ2_XS").ggml(17),
    blocks(256, 98, Dtype::IQ3_XXS, "IQ3_XXS").ggml(18),
    blocks(256, 50, Dtype::IQ1_S, "IQ1_S").ggml(19),
    blocks(32, 18, Dtype::IQ4_NL, "IQ4_NL").ggml(20),
    blocks(256, 110, Dtype::IQ3_S, "IQ3_S").ggml(21),
    blocks(256, 82, Dtype::IQ2_S, "IQ2_S").ggml(22),
    blocks(256, 136, Dtype::IQ4_XS, "IQ4_XS").ggml(23),
    blocks(256, 56, Dtype::IQ1_M, "IQ1_M").ggml(29),
    blocks(256, 54, Dtype::TQ1_0, "TQ1_0").ggml(34),
    blocks(256, 66, Dtype::TQ2_0, "TQ2_0").ggml(35),
    blocks(32, 17, Dtype::MXFP4, "MXFP4").ggml(39),
    blocks(64, 36, Dtype::NVFP4, "NVFP4").ggml(40),
    blocks(128, 18, Dtype::Q1_0, "Q1_0").ggml(41),
    blocks(64, 18, Dtype::Q2_0, "Q2_0").ggml(42),
    row(128, None, Some((DlpackType::Complex128, 5, "complex128"))),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dtype_is_the_index_of_its_row() {
        for (index, row) in TABLE.iter().enumerate() {
            assert!(row.dtype.is_none_or(|(dtype, _)| dtype as usize == index), "row {index}");
        }
    }
}
