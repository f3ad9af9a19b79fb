//! Every element type that memlane knows, with its size and its names.

use super::DlpackType;
use super::tensor::Dtype;

pub(super) struct ElementType {
    pub(super) bits: usize,
    /// Its variant and its name in a checkpoint, if checkpoints have it.
    pub(super) dtype: Option<(Dtype, &'static str)>,
    /// Its variant, its `DLDataTypeCode` and NumPy's name for it, if it can be exchanged by DLPack.
    pub(super) dlpack: Option<(DlpackType, u8, &'static str)>,
}

const fn row(
    bits: usize,
    dtype: Option<(Dtype, &'static str)>,
    dlpack: Option<(DlpackType, u8, &'static str)>,
) -> ElementType {
    ElementType { bits, dtype, dlpack }
}

/// It starts with every [`Dtype`] in the order of that enum, so a variant is its row's index.
pub(super) const TABLE: &[ElementType] = &[
    row(8, Some((Dtype::Bool, "BOOL")), Some((DlpackType::Bool, 6, "bool"))),
    row(8, Some((Dtype::U8, "U8")), Some((DlpackType::U8, 1, "uint8"))),
    row(8, Some((Dtype::I8, "I8")), Some((DlpackType::I8, 0, "int8"))),
    row(16, Some((Dtype::U16, "U16")), Some((DlpackType::U16, 1, "uint16"))),
    row(16, Some((Dtype::I16, "I16")), Some((DlpackType::I16, 0, "int16"))),
    row(32, Some((Dtype::U32, "U32")), Some((DlpackType::U32, 1, "uint32"))),
    row(32, Some((Dtype::I32, "I32")), Some((DlpackType::I32, 0, "int32"))),
    row(64, Some((Dtype::U64, "U64")), Some((DlpackType::U64, 1, "uint64"))),
    row(64, Some((Dtype::I64, "I64")), Some((DlpackType::I64, 0, "int64"))),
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
    row(16, Some((Dtype::F16, "F16")), Some((DlpackType::F16, 2, "float16"))),
    row(16, Some((Dtype::Bf16, "BF16")), Some((DlpackType::Bf16, 4, "bfloat16"))),
    row(32, Some((Dtype::F32, "F32")), Some((DlpackType::F32, 2, "float32"))),
    row(64, Some((Dtype::F64, "F64")), Some((DlpackType::F64, 2, "float64"))),
    row(64, Some((Dtype::C64, "C64")), Some((DlpackType::Complex64, 5, "complex64"))),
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
