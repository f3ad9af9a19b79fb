//! Reads the numbers, strings and arrays of a GGUF header, one after another.
//!
//! The header does not say how long it is, and each string and array gives its own length. Such a
//! length is compared with what is left of the file and of the limit before anything is allocated.

use std::fs::File;
use std::io::{self, BufReader, Read};

use bytemuck::Pod;

use crate::checkpoint::format::sniff;
use crate::checkpoint::{MetadataArray, MetadataValue, limits};

const BUFFER_BYTES: u64 = 256 << 10;
/// A string takes at least its length in the file, and an array more.
const MIN_ELEMENT_BYTES: u64 = 8;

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

pub(super) struct Reader {
    input: BufReader<File>,
    pub(super) position: u64,
    file_len: u64,
    strings_and_arrays: u64,
}

impl Reader {
    /// `file` is at its start.
    pub(super) fn new(file: File, file_len: u64) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES.min(file_len) as usize, file);
        Self { input, position: 0, file_len, strings_and_arrays: 0 }
    }

    /// Fails unless the header has room for `count` more things of `size` bytes.
    fn expect(&self, count: u64, size: u64) -> Result<(), String> {
        let (end, len) = (count.saturating_mul(size).saturating_add(self.position), self.file_len);
        limits::check(end, limits::HEADER_BYTES, "bytes in a header")
            .map_err(|over| format!("a length of {count} is damaged, or goes {over}"))?;
        match end <= len {
            true => Ok(()),
            false => Err(sniff::cut_off(format_args!("its header needs {end} bytes of {len}"))),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Fault> {
        self.position += bytes.len() as u64;
        self.input.read_exact(bytes).map_err(Fault::Unreadable)
    }

    /// Every host that memlane builds for is little-endian, as these files are.
    pub(super) fn number<T: Pod>(&mut self) -> Result<T, Fault> {
        self.expect(1, size_of::<T>() as u64)?;
        let mut number = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut number)).map(|()| number)
    }

    pub(super) fn numbers<T: Pod>(&mut self, count: u64) -> Result<Vec<T>, Fault> {
        self.expect(count, size_of::<T>() as u64)?;
        let mut numbers = vec![T::zeroed(); count as usize];
        self.fill(bytemuck::cast_slice_mut(&mut numbers)).map(|()| numbers)
    }

    /// The name of a tensor or of a metadata entry.
    pub(super) fn name(&mut self) -> Result<String, Fault> {
        let len = self.number()?;
        limits::check(len, limits::NAME_BYTES as u64, "bytes in a name")?;
        String::from_utf8(self.numbers(len)?).map_err(|error| {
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
            8 => String::from_utf8(self.string()?).map_or_else(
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

    fn string(&mut self) -> Result<Vec<u8>, Fault> {
        let len = self.number()?;
        self.numbers(len)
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
            7 => MetadataArray::Bool(
                self.numbers(count)?.into_iter().map(boolean).collect::<Result<_, _>>()?,
            ),
            8 => strings(self.elements(count, Self::string)?),
            9 => MetadataArray::Array(self.elements(count, |reader| reader.array(depth + 1))?),
            10 => MetadataArray::U64(self.numbers(count)?),
            11 => MetadataArray::I64(self.numbers(count)?),
            12 => MetadataArray::F64(self.numbers(count)?),
            other => return Err(unknown_type(other)),
        })
    }

    /// Reads `count` strings or arrays. Memory grows with those that are really there.
    fn elements<T>(
        &mut self,
        count: u64,
        read: impl Fn(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        self.strings_and_arrays = self.strings_and_arrays.saturating_add(count);
        limits::check(self.strings_and_arrays, limits::STRINGS_AND_ARRAYS, "strings and arrays")?;
        self.expect(count, MIN_ELEMENT_BYTES)?;
        let mut elements = (0..count).map(|_| read(self)).collect::<Result<Vec<_>, _>>()?;
        elements.shrink_to_fit();
        Ok(elements)
    }
}

fn strings(all: Vec<Vec<u8>>) -> MetadataArray {
    if all.iter().any(|bytes| std::str::from_utf8(bytes).is_err()) {
        return MetadataArray::Bytes(all);
    }
    MetadataArray::String(all.into_iter().filter_map(|text| String::from_utf8(text).ok()).collect())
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
