//! The element types of a checkpoint's tensors.

use std::fmt;
use std::str::FromStr;

use memlane_core::{Error, ErrorKind, Result};

use super::table::{ElementType, TABLE};

/// The type of a tensor's elements. It displays as files spell it, and parses from that or from
/// PyTorch's name, as in a model's `config.json`.
///
/// ```
/// use memlane::checkpoint::Dtype;
///
/// assert_eq!((Dtype::F8E4M3.name(), Dtype::F8E4M3.bits()), ("F8_E4M3", 8));
/// assert_eq!((Dtype::Q4_K.block_len(), Dtype::Q4_K.block_bytes()), (256, 144));
/// assert_eq!(["bf16".parse::<Dtype>()?, "bfloat16".parse()?], [Dtype::Bf16; 2]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "ggml's own names")]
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
    /// GGUF's blocks of 32 4-bit integers with a scale, in 18 bytes.
    Q4_0,
    /// GGUF's blocks of 32 4-bit integers with a scale and a minimum, in 20 bytes.
    Q4_1,
    /// GGUF's blocks of 32 5-bit integers with a scale, in 22 bytes.
    Q5_0,
    /// GGUF's blocks of 32 5-bit integers with a scale and a minimum, in 24 bytes.
    Q5_1,
    /// GGUF's blocks of 32 8-bit integers with a scale, in 34 bytes.
    Q8_0,
    /// GGUF's blocks of 32 8-bit integers with a scale and their sum, in 36 bytes.
    Q8_1,
    /// GGUF's blocks of 256 2-bit K-quants, in 84 bytes.
    Q2_K,
    /// GGUF's blocks of 256 3-bit K-quants, in 110 bytes.
    Q3_K,
    /// GGUF's blocks of 256 4-bit K-quants, in 144 bytes.
    Q4_K,
    /// GGUF's blocks of 256 5-bit K-quants, in 176 bytes.
    Q5_K,
    /// GGUF's blocks of 256 6-bit K-quants, in 210 bytes.
    Q6_K,
    /// GGUF's blocks of 256 8-bit K-quants, in 292 bytes.
    Q8_K,
    /// GGUF's blocks of 256 2-bit I-quants, in 66 bytes.
    IQ2_XXS,
    /// GGUF's blocks of 256 2-bit I-quants, in 74 bytes.
    IQ2_XS,
    /// GGUF's blocks of 256 3-bit I-quants, in 98 bytes.
    IQ3_XXS,
    /// GGUF's blocks of 256 1-bit I-quants, in 50 bytes.
    IQ1_S,
    /// GGUF's blocks of 32 non-linear 4-bit I-quants, in 18 bytes.
    IQ4_NL,
    /// GGUF's blocks of 256 3-bit I-quants, in 110 bytes.
    IQ3_S,
    /// GGUF's blocks of 256 2-bit I-quants, in 82 bytes.
    IQ2_S,
    /// GGUF's blocks of 256 non-linear 4-bit I-quants, in 136 bytes.
    IQ4_XS,
    /// GGUF's blocks of 256 1-bit I-quants, in 56 bytes.
    IQ1_M,
    /// GGUF's blocks of 256 ternary digits, in 54 bytes.
    TQ1_0,
    /// GGUF's blocks of 256 ternary digits, in 66 bytes.
    TQ2_0,
    /// GGUF's blocks of 32 4-bit floats with a power of two as their scale, in 17 bytes.
    MXFP4,
    /// GGUF's blocks of 64 4-bit floats with an 8-bit scale for every 16, in 36 bytes.
    NVFP4,
    /// GGUF's blocks of 128 signs with a scale, in 18 bytes.
    Q1_0,
    /// GGUF's blocks of 64 2-bit integers with a scale, in 18 bytes.
    Q2_0,
}

impl Dtype {
    /// Its name in a file, such as `BF16`.
    pub fn name(self) -> &'static str {
        self.row().1
    }

    /// The size of one element. Those under 8 bits are packed.
    ///
    /// For a block format this is rounded up: `Q4_K` takes 4.5 bits for each element, and gives 5.
    /// Compute sizes from [`block_len`](Self::block_len) and [`block_bytes`](Self::block_bytes).
    pub fn bits(self) -> usize {
        self.row().0.bits()
    }

    /// The fewest elements that can be stored alone: 1 for most types, 2 for `F4`, 256 for `Q4_K`.
    /// A block's elements are neighbours along the last dimension.
    pub fn block_len(self) -> usize {
        self.row().0.block_len
    }

    /// The size of [`block_len`](Self::block_len) elements.
    pub fn block_bytes(self) -> usize {
        self.row().0.block_bytes
    }

    /// The type that files call `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        TABLE.iter().filter_map(|row| row.dtype).find(|known| known.1 == name).map(|known| known.0)
    }

    /// The type that GGUF files give this `ggml_type`.
    #[cfg_attr(not(feature = "gguf"), allow(dead_code))]
    pub(crate) fn of_ggml(number: u32) -> Option<Self> {
        Some(TABLE.iter().find(|row| row.ggml == Some(number))?.dtype?.0)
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

/// Case and surrounding space do not matter. Any other name is `InvalidArgument`.
impl FromStr for Dtype {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_given = |name: &str| name.eq_ignore_ascii_case(text.trim());
        let found = TABLE.iter().find_map(|row| {
            let (dtype, name) = row.dtype?;
            (is_given(name) || row.dlpack.is_some_and(|(.., name)| is_given(name))).then_some(dtype)
        });
        found.ok_or_else(|| {
            let message = format!(
                "no dtype is called {text:?}; the names are like F32, F16, BF16, bfloat16 and Q4_K"
            );
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}
