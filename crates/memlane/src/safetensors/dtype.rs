//! The format's element types, and the Rust types that may stand for them.

use std::fmt;

use ::safetensors::Dtype as Format;
use half::{bf16, f16};

macro_rules! dtypes {
    ($($(#[$doc:meta])* $ours:ident = $theirs:ident,)*) => {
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
            $($(#[$doc])* $ours,)*
        }

        impl Dtype {
            /// Its name in a file, such as `BF16`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$ours => stringify!($theirs),)*
                }
            }

            /// The size of one element. Those under 8 bits are packed.
            pub fn bits(self) -> usize {
                match self {
                    $(Self::$ours => Format::$theirs.bitsize(),)*
                }
            }

            pub(super) fn from_format(dtype: Format) -> Result<Self, String> {
                match dtype {
                    $(Format::$theirs => Ok(Self::$ours),)*
                    newer => Err(format!("the dtype {newer} needs a newer memlane")),
                }
            }
        }
    };
}

dtypes! {
    /// A byte that is 0 or 1.
    Bool = BOOL,
    /// `u8`.
    U8 = U8,
    /// `i8`.
    I8 = I8,
    /// `u16`.
    U16 = U16,
    /// `i16`.
    I16 = I16,
    /// `u32`.
    U32 = U32,
    /// `i32`.
    I32 = I32,
    /// `u64`.
    U64 = U64,
    /// `i64`.
    I64 = I64,
    /// A 4-bit float, two to a byte.
    F4 = F4,
    /// A 6-bit float with 2 bits of exponent.
    F6E2M3 = F6_E2M3,
    /// A 6-bit float with 3 bits of exponent.
    F6E3M2 = F6_E3M2,
    /// An 8-bit float with 4 bits of exponent.
    F8E4M3 = F8_E4M3,
    /// An 8-bit float with 4 bits of exponent, and no negative zero.
    F8E4M3Fnuz = F8_E4M3FNUZ,
    /// An 8-bit float with 5 bits of exponent.
    F8E5M2 = F8_E5M2,
    /// An 8-bit float with 5 bits of exponent, and no negative zero or infinity.
    F8E5M2Fnuz = F8_E5M2FNUZ,
    /// An 8-bit power of two, used as a scale.
    F8E8M0 = F8_E8M0,
    /// [`f16`](struct@f16).
    F16 = F16,
    /// [`bf16`].
    Bf16 = BF16,
    /// `f32`.
    F32 = F32,
    /// `f64`.
    F64 = F64,
    /// A complex number, as `[f32; 2]`.
    C64 = C64,
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that is exactly one [`Dtype`]. For the others, such as the 8-bit floats, take the
/// tensor's [bytes](super::Tensor::as_bytes).
///
/// ```
/// use memlane::safetensors::{Dtype, Element, bf16};
///
/// assert_eq!(bf16::DTYPE, Dtype::Bf16);
/// ```
///
/// It is sealed:
///
/// ```compile_fail,E0277
/// use memlane::safetensors::{Dtype, Element};
///
/// #[derive(Clone, Copy)]
/// struct Mine(u8);
/// unsafe impl bytemuck::Zeroable for Mine {}
/// unsafe impl bytemuck::Pod for Mine {}
/// impl Element for Mine {
///     const DTYPE: Dtype = Dtype::U8;
/// }
/// ```
pub trait Element: bytemuck::Pod + sealed::Sealed {
    /// The dtype of tensors that hold this type.
    const DTYPE: Dtype;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty = $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: Dtype = Dtype::$dtype;
        }
    )*};
}

elements!(u8 = U8, u16 = U16, u32 = U32, u64 = U64, i8 = I8, i16 = I16, i32 = I32, i64 = I64);
elements!(f16 = F16, bf16 = Bf16, f32 = F32, f64 = F64, [f32; 2] = C64);
