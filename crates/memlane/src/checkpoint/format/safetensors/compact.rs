//! A fast path for a header as programs write it: no spaces, no escapes and no unknown keys.
//!
//! A model of experts has tens of thousands of tensors, and the device waits while they are parsed.
//! The general parser passes over each entry twice, to bound it first. This passes once, and gives up
//! at anything unusual or wrong, so the general parser alone decides what is refused and says why.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::{bytes_of, parse_metadata, tensor};
use crate::checkpoint::file::FileVersion;
use crate::checkpoint::format::Header;
use crate::checkpoint::{Dtype, limits};

pub(super) fn parse(json: &[u8], data_start: u64, file: &Arc<FileVersion>) -> Option<Header> {
    let rest = std::str::from_utf8(json).ok()?.trim_end_matches(' ').strip_prefix('{')?;
    let mut scanner = Scanner { rest, dtype: Dtype::F32, numbers: Vec::new(), shape: Arc::new([]) };
    let mut header = Header::default();
    loop {
        let name = scanner.string().filter(|name| name.len() <= limits::NAME_BYTES)?;
        scanner.skip(":")?;
        if name == "__metadata__" {
            parse_metadata(scanner.value()?, &mut header.metadata).ok()?;
        } else {
            let offsets = scanner.entry().filter(|_| header.tensors.len() < limits::TENSORS)?;
            let (dtype, shape) = (scanner.dtype, Arc::clone(&scanner.shape));
            header.tensors.push(tensor(name, dtype, shape, offsets, data_start, file));
        }
        if scanner.skip(",").is_none() {
            return (scanner.rest == "}").then_some(header);
        }
    }
}

struct Scanner<'a> {
    rest: &'a str,
    /// These two are the last entry's. The next often has the same, and then shares them.
    dtype: Dtype,
    shape: Arc<[usize]>,
    /// The last array.
    numbers: Vec<usize>,
}

impl<'a> Scanner<'a> {
    /// Reads a tensor's entry, whose three keys may come in any order, and returns its offsets.
    fn entry(&mut self) -> Option<(usize, usize)> {
        let (mut has_dtype, mut has_shape, mut offsets) = (false, false, None);
        for before in ["{", ",", ","] {
            self.skip(before)?;
            if self.skip(r#""dtype":"#).is_some() {
                self.dtype()?;
                has_dtype = true;
            } else if self.skip(r#""shape":"#).is_some() {
                self.array()?;
                if *self.shape != *self.numbers {
                    self.shape = self.numbers[..].into();
                }
                has_shape = true;
            } else {
                self.skip(r#""data_offsets":"#)?;
                self.array()?;
                offsets = <[usize; 2]>::try_from(&self.numbers[..]).ok();
            }
        }
        self.skip("}")?;
        let [start, end] = offsets.filter(|_| has_dtype && has_shape)?;
        (end.checked_sub(start)? == bytes_of(self.dtype, &self.shape).ok()?).then_some((start, end))
    }

    fn dtype(&mut self) -> Option<()> {
        let name = self.string()?;
        if name != self.dtype.name() {
            // GGUF's types have names too, but may not appear here.
            serde_json::from_value::<safetensors::Dtype>(name.into()).ok()?;
            self.dtype = Dtype::named(name)?;
        }
        Some(())
    }

    #[inline]
    fn skip(&mut self, text: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(text)?;
        Some(())
    }

    fn string(&mut self) -> Option<&'a str> {
        self.skip("\"")?;
        let len = self.rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20))?;
        let text;
        (text, self.rest) = self.rest.split_at(len);
        self.skip("\"").map(|()| text)
    }

    fn array(&mut self) -> Option<()> {
        self.numbers.clear();
        self.skip("[")?;
        while self.skip("]").is_none() {
            if !self.numbers.is_empty() {
                self.skip(",").filter(|()| self.numbers.len() < limits::DIMENSIONS)?;
            }
            let digits;
            (digits, self.rest) =
                self.rest.split_at(self.rest.bytes().position(|b| !b.is_ascii_digit())?);
            // JSON allows no leading zero.
            let number =
                digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?;
            self.numbers.push(number);
        }
        Some(())
    }

    /// The text of any value.
    fn value(&mut self) -> Option<&'a str> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<&RawValue>();
        let value = values.next()?.ok()?;
        self.rest = &self.rest[values.byte_offset()..];
        Some(value.get())
    }
}
