//! The Rust types that stand for a [`Dtype`].

use half::{bf16, f16};

use super::Dtype;

/// A Rust type that is exactly one [`Dtype`]. For the others, such as the 8-bit floats, take the
/// tensor's [bytes](crate::checkpoint::Tensor::as_bytes).
///
/// ```
/// use memlane::checkpoint::{Dtype, Element, bf16};
///
/// assert_eq!(bf16::DTYPE, Dtype::Bf16);
/// ```
///
/// It is sealed:
///
#[doc = refused! {
    "use memlane::checkpoint::{Dtype, Element};"
    ""
    "#[derive(Clone, Copy)]"
    "struct Mine(u8);"
    "unsafe impl bytemuck::Zeroable for Mine {}"
    "unsafe impl bytemuck::Pod for Mine {}"
    => E0277 "impl Element for Mine { const DTYPE: Dtype = Dtype::U8; }";
}]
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
