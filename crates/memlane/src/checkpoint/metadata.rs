//! The typed values that a GGUF file keeps beside its tensors: a model's sizes, its tokenizer and
//! its chat template.

/// The value of one entry in [`typed_metadata`](super::Checkpoint::typed_metadata).
///
/// Writers disagree about the width of a number, so prefer the `as_` methods to matching a variant.
///
/// ```
/// use memlane::checkpoint::{Checkpoint, MetadataValue};
///
/// # let path = "tests/data/tiny.gguf";
/// let checkpoint = Checkpoint::open(path)?;
/// let metadata = checkpoint.typed_metadata();
/// assert_eq!(metadata["general.architecture"].as_str(), Some("llama"));
/// assert_eq!(metadata["llama.block_count"], MetadataValue::U32(1));
/// assert_eq!(metadata["llama.block_count"].as_u64(), Some(1));
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MetadataValue {
    /// GGUF's `UINT8`.
    U8(u8),
    /// GGUF's `INT8`.
    I8(i8),
    /// GGUF's `UINT16`.
    U16(u16),
    /// GGUF's `INT16`.
    I16(i16),
    /// GGUF's `UINT32`.
    U32(u32),
    /// GGUF's `INT32`.
    I32(i32),
    /// GGUF's `UINT64`.
    U64(u64),
    /// GGUF's `INT64`.
    I64(i64),
    /// GGUF's `FLOAT32`.
    F32(f32),
    /// GGUF's `FLOAT64`.
    F64(f64),
    /// GGUF's `BOOL`.
    Bool(bool),
    /// GGUF's `STRING`.
    String(String),
    /// A `STRING` that is not the UTF-8 that it should be, as it is stored.
    Bytes(Vec<u8>),
    /// GGUF's `ARRAY`.
    Array(MetadataArray),
}

/// An array in a GGUF file's metadata. Its elements all have one type.
///
/// ```
/// use memlane::checkpoint::{Checkpoint, MetadataArray};
///
/// # let path = "tests/data/tiny.gguf";
/// let checkpoint = Checkpoint::open(path)?;
/// let tokens = checkpoint.typed_metadata()["tokenizer.ggml.tokens"].as_array();
/// assert_eq!(tokens.map(MetadataArray::len), Some(3));
/// let Some(MetadataArray::String(tokens)) = tokens else { panic!("no vocabulary") };
/// assert_eq!(tokens, &["<s>", "a", "b"]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MetadataArray {
    /// Of `UINT8`.
    U8(Vec<u8>),
    /// Of `INT8`.
    I8(Vec<i8>),
    /// Of `UINT16`.
    U16(Vec<u16>),
    /// Of `INT16`.
    I16(Vec<i16>),
    /// Of `UINT32`.
    U32(Vec<u32>),
    /// Of `INT32`.
    I32(Vec<i32>),
    /// Of `UINT64`.
    U64(Vec<u64>),
    /// Of `INT64`.
    I64(Vec<i64>),
    /// Of `FLOAT32`.
    F32(Vec<f32>),
    /// Of `FLOAT64`.
    F64(Vec<f64>),
    /// Of `BOOL`.
    Bool(Vec<bool>),
    /// Of `STRING`.
    String(Vec<String>),
    /// Of `STRING`, where some are not UTF-8, as in a vocabulary whose tokens are raw bytes.
    Bytes(Vec<Vec<u8>>),
    /// Of `ARRAY`. Those may differ in type.
    Array(Vec<MetadataArray>),
}

impl MetadataArray {
    /// The number of elements, whatever their type.
    pub fn len(&self) -> usize {
        macro_rules! of_any {
            ($($variant:ident)*) => { match self { $(Self::$variant(all) => all.len(),)* } };
        }
        of_any!(U8 I8 U16 I16 U32 I32 U64 I64 F32 F64 Bool String Bytes Array)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl MetadataValue {
    /// An integer of any type, unless it is negative.
    pub fn as_u64(&self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    /// An integer of any type, unless it is over `i64::MAX`.
    pub fn as_i64(&self) -> Option<i64> {
        self.integer()?.try_into().ok()
    }

    /// A float of either width.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is a `BOOL`.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = *self { Some(value) } else { None }
    }

    /// The value, if it is a `STRING` in UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(value) = self { Some(value) } else { None }
    }

    /// The value, if it is an `ARRAY`.
    pub fn as_array(&self) -> Option<&MetadataArray> {
        if let Self::Array(value) = self { Some(value) } else { None }
    }

    /// The value as [`Checkpoint::metadata`](super::Checkpoint::metadata) gives it.
    pub(super) fn into_text(self) -> Option<String> {
        match self {
            Self::F32(value) => Some(value.to_string()),
            Self::F64(value) => Some(value.to_string()),
            Self::Bool(value) => Some(value.to_string()),
            Self::String(value) => Some(value),
            _ => self.integer().map(|value| value.to_string()),
        }
    }

    fn integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(value) => value.into(),
            Self::I8(value) => value.into(),
            Self::U16(value) => value.into(),
            Self::I16(value) => value.into(),
            Self::U32(value) => value.into(),
            Self::I32(value) => value.into(),
            Self::U64(value) => value.into(),
            Self::I64(value) => value.into(),
            _ => return None,
        })
    }
}
