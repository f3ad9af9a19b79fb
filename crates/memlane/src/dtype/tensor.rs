//! The element types of a checkpoint's tensors.

use std::fmt;

use super::table::{ElementType, TABLE};

/// The type of a tensor's elements. It displays as files spell it.
///
/// ```
/// use memlane::safetensors::Dtype;
///
/// assert_eq!((Dtype::F8E4M3.name(), Dtype::F8E4M3.bits()), ("F8_E4M3", 8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dtype {
    /// A byte that is 0 or 1.
    Bool,
    /// `u8`.
    U8,
    /// `i8`.
    I8,
    /// `u16`.
    U16,
    /// `i16`.
    I16,
    /// `u32`.
    U32,
    /// `i32`.
    I32,
    /// `u64`.
    U64,
    /// `i64`.
    I64,
    /// A 4-bit float, two to a byte.
    F4,
    /// A 6-bit float with 2 bits of exponent.
    F6E2M3,
    /// A 6-bit float with 3 bits of exponent.
    F6E3M2,
    /// An 8-bit float with 4 bits of exponent.
    F8E4M3,
    /// An 8-bit float with 4 bits of exponent, and no negative zero.
    F8E4M3Fnuz,
    /// An 8-bit float with 5 bits of exponent.
    F8E5M2,
    /// An 8-bit float with 5 bits of exponent, and no negative zero or infinity.
    F8E5M2Fnuz,
    /// An 8-bit power of two, used as a scale.
    F8E8M0,
    /// [`f16`](half::f16).
    F16,
    /// [`bf16`](half::bf16).
    Bf16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// A complex number, as `[f32; 2]`.
    C64,
}

impl Dtype {
    /// Its name in a file, such as `BF16`.
    pub fn name(self) -> &'static str {
        self.row().1
    }

    /// The size of one element. Those under 8 bits are packed.
    pub fn bits(self) -> usize {
        self.row().0.bits
    }

    /// The type that files call `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        TABLE.iter().filter_map(|row| row.dtype).find(|known| known.1 == name).map(|known| known.0)
    }

    fn row(self) -> (&'static ElementType, &'static str) {
        let row = &TABLE[self as usize];
        (row, row.dtype.expect("the table starts with every `Dtype`, in order").1)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
