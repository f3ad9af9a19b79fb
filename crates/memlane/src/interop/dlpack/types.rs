//! The element types that DLPack and memlane both can hold: those of whole bytes.

#![forbid(unsafe_code)]

use std::fmt;

use memlane_core::{Error, ErrorKind, Result};

use super::abi::Element;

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

macro_rules! types {
    ($($name:ident $code:literal $bits:literal $text:literal,)*) => {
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
            $(#[doc = concat!("`", $text, "`")] $name,)*
        }

        impl DlpackType {
            const ALL: &[Self] = &[$(Self::$name),*];

            const fn facts(self) -> (u8, u8, &'static str) {
                match self {
                    $(Self::$name => ($code, $bits, $text),)*
                }
            }
        }
    };
}

types! {
    Bool 6 8 "bool",
    I8 0 8 "int8",
    I16 0 16 "int16",
    I32 0 32 "int32",
    I64 0 64 "int64",
    U8 1 8 "uint8",
    U16 1 16 "uint16",
    U32 1 32 "uint32",
    U64 1 64 "uint64",
    F8E4M3Fn 10 8 "float8_e4m3fn",
    F8E4M3Fnuz 11 8 "float8_e4m3fnuz",
    F8E5M2 12 8 "float8_e5m2",
    F8E5M2Fnuz 13 8 "float8_e5m2fnuz",
    F8E8M0Fnu 14 8 "float8_e8m0fnu",
    F16 2 16 "float16",
    Bf16 4 16 "bfloat16",
    F32 2 32 "float32",
    F64 2 64 "float64",
    Complex64 5 64 "complex64",
    Complex128 5 128 "complex128",
}

impl DlpackType {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        self.facts().1 as usize / 8
    }

    pub(super) fn element(self) -> Element {
        let (code, bits, _) = self.facts();
        Element { code, bits, lanes: 1 }
    }

    pub(super) fn of(element: Element) -> Result<Self> {
        Self::ALL.iter().copied().find(|known| known.element() == element).ok_or_else(|| {
            let Element { code, bits, lanes } = element;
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
        f.pad(self.facts().2)
    }
}
