//! Reads the numbers, strings and arrays of a GGUF header, one after another.
//!
//! The header does not say how long it is, and each string and array gives its own length. Such a
//! length is compared with what is left of the file and of the limit before anything is allocated.
//!
//! A tokenizer has several hundred thousand strings, and allocating them all takes about as long as
//! loading a small model. So a first pass only checks the arrays and keeps the header's bytes, and a
//! second decodes those if they are ever asked for.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use bytemuck::Pod;

use crate::checkpoint::format::sniff;
use crate::checkpoint::{MetadataArray, MetadataValue, limits};

const MIN_READ: usize = 256 << 10;

#[derive(Debug)]
pub(super) enum Fault {
    Unreadable(io::Error),
    Invalid(String),
}

impl Fault {
    /// Says where in the header it is.
    pub(super) fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Invalid(reason) => Self::Invalid(format!("{place}: {reason}")),
            unreadable => unreadable,
        }
    }
}

impl From<String> for Fault {
    fn from(reason: String) -> Self {
        Self::Invalid(reason)
    }
}

pub(super) struct Reader<'a> {
    /// The start of the file, as far as it has been read.
    bytes: Cow<'a, [u8]>,
    /// The rest of it. While there is one, arrays are only checked, and come out empty.
    file: Option<File>,
    pub(super) position: usize,
    file_len: u64,
    strings_and_arrays: u64,
}

impl<'a> Reader<'a> {
    /// The first pass. `start` is the first bytes of `file`.
    pub(super) fn checking(start: Vec<u8>, file: File, file_len: u64) -> Self {
        Self { bytes: start.into(), file: Some(file), position: 0, file_len, strings_and_arrays: 0 }
    }

    /// The second pass, over what [`Self::into_bytes`] gave.
    pub(super) fn decoding(bytes: &'a [u8]) -> Self {
        let file_len = bytes.len() as u64;
        Self { bytes: bytes.into(), file: None, position: 0, file_len, strings_and_arrays: 0 }
    }

    /// The header, up to the position.
    pub(super) fn into_bytes(self) -> Vec<u8> {
        let mut bytes = self.bytes.into_owned();
        bytes.truncate(self.position);
        bytes.shrink_to_fit();
        bytes
    }

    /// Fails unless the header has room for `count` more things of `size` bytes.
    fn expect(&self, count: u64, size: u64) -> Result<(), String> {
        let (end, len) =
            (count.saturating_mul(size).saturating_add(self.position as u64), self.file_len);
        limits::check(end, limits::HEADER_BYTES, "bytes in a header")
            .map_err(|over| format!("a length of {count} is damaged, or goes {over}"))?;
        match end <= len {
            true => Ok(()),
            false => Err(sniff::cut_off(format_args!("its header needs {end} bytes of {len}"))),
        }
    }

    /// The bytes of the next `count` things of `size` bytes.
    #[inline]
    fn take(&mut self, count: u64, size: usize) -> Result<&[u8], Fault> {
        if count.saturating_mul(size as u64) > (self.bytes.len() - self.position) as u64 {
            self.read_more(count, size)?;
        }
        let start = self.position;
        self.position += count as usize * size;
        Ok(&self.bytes[start..self.position])
    }

    #[cold]
    fn read_more(&mut self, count: u64, size: usize) -> Result<(), Fault> {
        self.expect(count, size as u64)?;
        let (bytes, needed) = (self.bytes.to_mut(), self.position + count as usize * size);
        let (old, most) = (bytes.len(), self.file_len.min(limits::HEADER_BYTES) as usize);
        let new = (old + (old / 2).max(MIN_READ)).clamp(needed, most);
        bytes.reserve_exact(new - old);
        bytes.resize(new, 0);
        let read = |mut file: &File| {
            file.seek(SeekFrom::Start(old as u64))?;
            file.read_exact(&mut bytes[old..])
        };
        self.file.iter().try_for_each(read).map_err(Fault::Unreadable)
    }

    /// The host is taken to be little-endian, as it is for the tensors.
    #[inline]
    pub(super) fn number<T: Pod>(&mut self) -> Result<T, Fault> {
        self.take(1, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// The elements of an array of numbers.
    fn numbers<T: Pod>(&mut self, count: u64) -> Result<Vec<T>, Fault> {
        let kept = self.kept(count);
        let numbers = self.take(count, size_of::<T>())?.chunks_exact(size_of::<T>());
        Ok(numbers.take(kept).map(bytemuck::pod_read_unaligned).collect())
    }

    /// The name of a tensor or of a metadata entry.
    pub(super) fn name(&mut self) -> Result<String, Fault> {
        let len = self.number()?;
        limits::check(len, limits::NAME_BYTES as u64, "bytes in a name")?;
        String::from_utf8(self.take(len, 1)?.to_vec()).map_err(|error| {
            format!("the name {:?} is not UTF-8", String::from_utf8_lossy(error.as_bytes())).into()
        })
    }

    /// A value, after the number of its type.
    pub(super) fn value(&mut self) -> Result<MetadataValue, Fault> {
        Ok(match self.number::<u32>()? {
            0 => MetadataValue::U8(self.number()?),
            1 => MetadataValue::I8(self.number()?),
            2 => MetadataValue::U16(self.number()?),
            3 => MetadataValue::I16(self.number()?),
            4 => MetadataValue::U32(self.number()?),
            5 => MetadataValue::I32(self.number()?),
            6 => MetadataValue::F32(self.number()?),
            7 => MetadataValue::Bool(boolean(self.number()?)?),
            8 => String::from_utf8(self.string()?.to_vec()).map_or_else(
                |error| MetadataValue::Bytes(error.into_bytes()),
                MetadataValue::String,
            ),
            9 => MetadataValue::Array(self.array(1)?),
            10 => MetadataValue::U64(self.number()?),
            11 => MetadataValue::I64(self.number()?),
            12 => MetadataValue::F64(self.number()?),
            other => return Err(unknown_type(other)),
        })
    }

    #[inline]
    fn string(&mut self) -> Result<&[u8], Fault> {
        let len = self.number()?;
        self.take(len, 1)
    }

    /// How many of an array's `count` elements this pass keeps.
    fn kept(&self, count: u64) -> usize {
        if self.file.is_some() { 0 } else { count as usize }
    }

    fn array(&mut self, depth: usize) -> Result<MetadataArray, Fault> {
        limits::check(depth, limits::ARRAY_DEPTH, "arrays inside each other")?;
        let (element, count) = (self.number::<u32>()?, self.number()?);
        Ok(match element {
            0 => MetadataArray::U8(self.numbers(count)?),
            1 => MetadataArray::I8(self.numbers(count)?),
            2 => MetadataArray::U16(self.numbers(count)?),
            3 => MetadataArray::I16(self.numbers(count)?),
            4 => MetadataArray::U32(self.numbers(count)?),
            5 => MetadataArray::I32(self.numbers(count)?),
            6 => MetadataArray::F32(self.numbers(count)?),
            7 => MetadataArray::Bool(self.each(count, 1, |reader| Ok(boolean(reader.number()?)?))?),
            8 => self.strings(count)?,
            9 => {
                self.count_allocations(count)?;
                MetadataArray::Array(self.each(count, 12, |reader| reader.array(depth + 1))?)
            }
            10 => MetadataArray::U64(self.numbers(count)?),
            11 => MetadataArray::I64(self.numbers(count)?),
            12 => MetadataArray::F64(self.numbers(count)?),
            other => return Err(unknown_type(other)),
        })
    }

    fn strings(&mut self, count: u64) -> Result<MetadataArray, Fault> {
        self.count_allocations(count)?;
        let decodes = self.kept(1) == 1;
        let all = self.each(count, 8, |reader| {
            reader.string().map(|bytes| if decodes { bytes.to_vec() } else { Vec::new() })
        })?;
        if all.iter().any(|bytes| std::str::from_utf8(bytes).is_err()) {
            return Ok(MetadataArray::Bytes(all));
        }
        Ok(MetadataArray::String(all.into_iter().flat_map(String::from_utf8).collect()))
    }

    fn count_allocations(&mut self, count: u64) -> Result<(), String> {
        self.strings_and_arrays = self.strings_and_arrays.saturating_add(count);
        limits::check(self.strings_and_arrays, limits::STRINGS_AND_ARRAYS, "strings and arrays")
    }

    /// Reads `count` elements one by one, each of which takes at least `min_bytes` of the file.
    fn each<T>(
        &mut self,
        count: u64,
        min_bytes: u64,
        read: impl Fn(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        self.expect(count, min_bytes)?;
        let kept = self.kept(count);
        let mut elements = Vec::with_capacity(kept);
        for _ in 0..count {
            let element = read(self)?;
            if kept > 0 {
                elements.push(element);
            }
        }
        Ok(elements)
    }
}

fn boolean(byte: u8) -> Result<bool, String> {
    match byte {
        0 | 1 => Ok(byte == 1),
        _ => Err(format!("a boolean must be 0 or 1, but is {byte}")),
    }
}

fn unknown_type(number: u32) -> Fault {
    format!("GGUF has no type of value with the number {number}").into()
}
