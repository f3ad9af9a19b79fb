//! Writes GGUF by hand, from its specification.

use memlane::checkpoint::{MetadataArray as Array, MetadataValue as Value};

pub(super) const GGUF: &str = "model.gguf";
pub(super) const F32: u32 = 0;
pub(super) const Q4_K: u32 = 12;
pub(super) const I8: u32 = 24;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) name: String,
    /// As in the file: the innermost first.
    pub(super) extents: Vec<u64>,
    pub(super) ggml_type: u32,
    pub(super) offset: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Gguf {
    pub(super) version: u32,
    alignment: usize,
    /// Each key, with its value's type and the value.
    metadata: Vec<(String, Vec<u8>)>,
    pub(super) tensors: Vec<Entry>,
    data: Vec<u8>,
}

impl Gguf {
    pub(super) fn new() -> Self {
        Self { version: 3, alignment: 32, metadata: vec![], tensors: vec![], data: vec![] }
    }

    pub(super) fn aligned(alignment: u32) -> Self {
        Self { alignment: alignment as usize, ..Self::new() }
            .with("general.alignment", &Value::U32(alignment))
    }

    /// Part `number`, from 0, of `parts` that each hold a tensor, as llama.cpp marks it.
    pub(super) fn part(number: u16, parts: u16) -> Self {
        let letter = b'a' + number as u8;
        Self::new()
            .with("split.no", &Value::U16(number))
            .with("split.count", &Value::U16(parts))
            .with("split.tensors.count", &Value::I32(parts.into()))
            .tensor(&char::from(letter).to_string(), I8, &[1], &[letter])
    }

    pub(super) fn with(self, key: &str, value: &Value) -> Self {
        self.with_raw(key, &encode_value(value))
    }

    pub(super) fn with_raw(mut self, key: &str, typed_value: &[u8]) -> Self {
        self.metadata.push((key.to_owned(), typed_value.to_vec()));
        self
    }

    pub(super) fn tensor(
        mut self,
        name: &str,
        ggml_type: u32,
        extents: &[u64],
        data: &[u8],
    ) -> Self {
        self.data.resize(self.data.len().next_multiple_of(self.alignment), 0);
        let offset = self.data.len() as u64;
        self.tensors.push(Entry { name: name.into(), extents: extents.into(), ggml_type, offset });
        self.data.extend(data);
        self
    }

    /// No padding follows the last tensor, so every byte is needed.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = [*b"GGUF", self.version.to_le_bytes()].concat();
        bytes.extend((self.tensors.len() as u64).to_le_bytes());
        bytes.extend((self.metadata.len() as u64).to_le_bytes());
        for (key, value) in &self.metadata {
            bytes.extend(string(key.as_bytes()));
            bytes.extend(value);
        }
        for Entry { name, extents, ggml_type, offset } in &self.tensors {
            bytes.extend(string(name.as_bytes()));
            bytes.extend((extents.len() as u32).to_le_bytes());
            bytes.extend(extents.iter().flat_map(|extent| extent.to_le_bytes()));
            bytes.extend(ggml_type.to_le_bytes());
            bytes.extend(offset.to_le_bytes());
        }
        if !self.data.is_empty() {
            bytes.resize(bytes.len().next_multiple_of(self.alignment), 0);
        }
        [&bytes[..], &self.data].concat()
    }
}

fn string(text: &[u8]) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text].concat()
}

pub(super) fn typed(value_type: u32, bytes: &[u8]) -> Vec<u8> {
    [&value_type.to_le_bytes(), bytes].concat()
}

/// An array's value, which claims to have `len` elements.
pub(super) fn array(element_type: u32, len: u64, elements: &[u8]) -> Vec<u8> {
    typed(element_type, &[&len.to_le_bytes(), elements].concat())
}

fn encode_value(value: &Value) -> Vec<u8> {
    match value {
        Value::U8(value) => typed(0, &value.to_le_bytes()),
        Value::I8(value) => typed(1, &value.to_le_bytes()),
        Value::U16(value) => typed(2, &value.to_le_bytes()),
        Value::I16(value) => typed(3, &value.to_le_bytes()),
        Value::U32(value) => typed(4, &value.to_le_bytes()),
        Value::I32(value) => typed(5, &value.to_le_bytes()),
        Value::F32(value) => typed(6, &value.to_le_bytes()),
        Value::Bool(value) => typed(7, &[u8::from(*value)]),
        Value::String(value) => typed(8, &string(value.as_bytes())),
        Value::Bytes(value) => typed(8, &string(value)),
        Value::Array(value) => typed(9, &encode_array(value)),
        Value::U64(value) => typed(10, &value.to_le_bytes()),
        Value::I64(value) => typed(11, &value.to_le_bytes()),
        Value::F64(value) => typed(12, &value.to_le_bytes()),
        other => unreachable!("{other:?}"),
    }
}

fn encode_array(value: &Array) -> Vec<u8> {
    fn of<T, B: IntoIterator<Item = u8>>(kind: u32, all: &[T], each: fn(&T) -> B) -> Vec<u8> {
        array(kind, all.len() as u64, &all.iter().flat_map(each).collect::<Vec<_>>())
    }
    match value {
        Array::U8(all) => of(0, all, |one| one.to_le_bytes()),
        Array::I8(all) => of(1, all, |one| one.to_le_bytes()),
        Array::U16(all) => of(2, all, |one| one.to_le_bytes()),
        Array::I16(all) => of(3, all, |one| one.to_le_bytes()),
        Array::U32(all) => of(4, all, |one| one.to_le_bytes()),
        Array::I32(all) => of(5, all, |one| one.to_le_bytes()),
        Array::F32(all) => of(6, all, |one| one.to_le_bytes()),
        Array::Bool(all) => of(7, all, |one| [u8::from(*one)]),
        Array::String(all) => of(8, all, |one| string(one.as_bytes())),
        Array::Bytes(all) => of(8, all, |one| string(one)),
        Array::Array(all) => of(9, all, encode_array),
        Array::U64(all) => of(10, all, |one| one.to_le_bytes()),
        Array::I64(all) => of(11, all, |one| one.to_le_bytes()),
        Array::F64(all) => of(12, all, |one| one.to_le_bytes()),
        other => unreachable!("{other:?}"),
    }
}
