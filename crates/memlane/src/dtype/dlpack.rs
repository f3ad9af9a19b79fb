//! The element types that DLPack and memlane both can hold: those of whole bytes.

use std::fmt;

use memlane_core::{Error, ErrorKind, Result};

use super::table::TABLE;

/// DLPack's name for each type code. The first seven are followed by their bits.
const FAMILIES: [&str; 18] = [
    "int",
    "uint",
    "float",
    "opaque",
    "bfloat",
    "complex",
    "bool",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
];

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct DataType {
    pub(crate) code: u8,
    pub(crate) bits: u8,
    pub(crate) lanes: u16,
}

/// The type of a DLPack tensor's elements. It displays as NumPy and PyTorch name it.
///
/// ```
/// use memlane::interop::DlpackType;
///
/// assert_eq!(DlpackType::Bf16.size(), 2);
/// assert_eq!(DlpackType::Bf16.to_string(), "bfloat16");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "DLDataType")]
pub enum DlpackType {
    /// `bool`
    Bool,
    /// `int8`
    I8,
    /// `int16`
    I16,
    /// `int32`
    I32,
    /// `int64`
    I64,
    /// `uint8`
    U8,
    /// `uint16`
    U16,
    /// `uint32`
    U32,
    /// `uint64`
    U64,
    /// `float8_e4m3fn`
    F8E4M3Fn,
    /// `float8_e4m3fnuz`
    F8E4M3Fnuz,
    /// `float8_e5m2`
    F8E5M2,
    /// `float8_e5m2fnuz`
    F8E5M2Fnuz,
    /// `float8_e8m0fnu`
    F8E8M0Fnu,
    /// `float16`
    F16,
    /// `bfloat16`
    Bf16,
    /// `float32`
    F32,
    /// `float64`
    F64,
    /// `complex64`
    Complex64,
    /// `complex128`
    Complex128,
}

impl DlpackType {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        self.row().0.bits as usize / 8
    }

    /// How DLPack encodes the type, and its name.
    const fn row(self) -> (DataType, &'static str) {
        let mut index = 0;
        loop {
            if let Some((variant, code, name)) = TABLE[index].dlpack
                && variant as u8 == self as u8
            {
                return (DataType { code, bits: TABLE[index].bits() as u8, lanes: 1 }, name);
            }
            index += 1;
        }
    }

    pub(crate) fn element(self) -> DataType {
        self.row().0
    }

    pub(crate) fn of(element: DataType) -> Result<Self> {
        let mut all = TABLE.iter().filter_map(|row| Some(row.dlpack?.0));
        all.find(|known| known.element() == element).ok_or_else(|| {
            let DataType { code, bits, lanes } = element;
            let name = match FAMILIES.get(usize::from(code)) {
                Some(family) if code < 7 => format!("{family}{bits}"),
                Some(family) => format!("{family} of {bits} bits"),
                None => format!("code {code} of {bits} bits"),
            };
            let lanes = if lanes == 1 { String::new() } else { format!(" in {lanes} lanes") };
            Error::new(ErrorKind::Unsupported, format!("the dtype {name}{lanes} is not supported"))
        })
    }
}

impl fmt::Display for DlpackType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().1)
    }
}
