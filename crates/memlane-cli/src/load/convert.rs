//! The types that `--dtype` takes, and a conversion on the host to check the loader's against.

use memlane::checkpoint::{Dtype, bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Float {
    #[value(alias = "float32", alias = "fp32")]
    F32,
    #[value(alias = "float16", alias = "fp16", alias = "half")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
}

impl Float {
    pub(super) fn of(dtype: Dtype) -> Option<Self> {
        [Self::F32, Self::F16, Self::Bf16].into_iter().find(|float| float.dtype() == dtype)
    }

    pub(super) fn dtype(self) -> Dtype {
        match self {
            Self::F32 => Dtype::F32,
            Self::F16 => Dtype::F16,
            Self::Bf16 => Dtype::Bf16,
        }
    }

    fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    fn decode(self, bytes: &[u8]) -> f32 {
        match self {
            Self::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
            Self::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        }
    }

    fn encode(self, value: f32, bytes: &mut Vec<u8>) {
        match self {
            Self::F32 => bytes.extend_from_slice(&value.to_le_bytes()),
            Self::F16 => bytes.extend_from_slice(&f16::from_f32(value).to_le_bytes()),
            Self::Bf16 => bytes.extend_from_slice(&bf16::from_f32(value).to_le_bytes()),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Conversion {
    from: Float,
    to: Float,
}

impl Conversion {
    /// `None` if the bytes stay as they are.
    pub(super) fn between(from: Dtype, to: Dtype) -> Option<Self> {
        let (from, to) = (Float::of(from)?, Float::of(to)?);
        (from != to).then_some(Self { from, to })
    }

    /// The bytes in the file that give `len` on the device.
    pub(super) fn stored_len(self, len: usize) -> usize {
        len / self.to.bytes() * self.from.bytes()
    }

    /// Replaces `converted` by the values of `stored`.
    pub(super) fn apply<'a>(self, stored: &[u8], converted: &'a mut Vec<u8>) -> &'a [u8] {
        converted.clear();
        for value in stored.chunks_exact(self.from.bytes()) {
            self.to.encode(self.from.decode(value), converted);
        }
        converted
    }
}
