//! Device code, checked before the driver sees it.
//!
//! The driver takes an address with no length, and reads as far as the image's own headers say. So
//! every size that they state must lie inside the bytes.

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

const CUBIN_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();
/// ELF section types with a size but no bytes in the file: `NOBITS`, and CUDA's own for global,
/// local, shared and reserved shared memory.
const EMPTY_SECTIONS: [u64; 5] = [8, 0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];

/// Accepts PTX, a whole cubin or a whole fatbin, and returns the text if it is PTX.
pub(super) fn check(bytes: &[u8]) -> Result<Option<&str>> {
    let len = bytes.len();
    let damaged = |format: &str| {
        refusal(format!(
            "the {format} is cut off or damaged: its headers do not fit its {len} bytes"
        ))
    };
    if bytes.starts_with(CUBIN_MAGIC) {
        check_cubin(bytes).map(|()| None).ok_or_else(|| damaged("cubin"))
    } else if bytes.starts_with(FATBIN_MAGIC) {
        check_fatbin(bytes).map(|()| None).ok_or_else(|| damaged("fatbin"))
    } else {
        as_ptx(bytes)
            .map(Some)
            .ok_or_else(|| refusal(format!("these {len} bytes are not PTX, a cubin or a fatbin")))
    }
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Compile, message)
}

/// Insisting on text also keeps out the driver's other binary formats, one of which holds pointers.
fn as_ptx(bytes: &[u8]) -> Option<&str> {
    let text = std::str::from_utf8(bytes).ok()?.trim_end_matches('\0');
    (text.contains(".version") && !text.contains('\0')).then_some(text)
}

fn part(bytes: &[u8], start: u64, len: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(start).ok()?..)?.get(..usize::try_from(len).ok()?)
}

/// The little-endian number of `width` bytes at `at`.
fn field(bytes: &[u8], at: u64, width: u64) -> Option<u64> {
    let digits = part(bytes, at, width)?.iter().rev();
    Some(digits.fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn check_cubin(bytes: &[u8]) -> Option<()> {
    const SEGMENT: u64 = 56;
    const SECTION: u64 = 64;
    let header = part(bytes, 0, 64)?;
    // 64-bit and little-endian, which fixes every offset below.
    require(header[4..6] == [2, 1])?;

    let segments = field(header, 56, 2)?;
    require(segments == 0 || field(header, 54, 2)? == SEGMENT)?;
    for segment in part(bytes, field(header, 32, 8)?, segments * SEGMENT)?.chunks(SEGMENT as usize)
    {
        part(bytes, field(segment, 8, 8)?, field(segment, 32, 8)?)?;
    }

    require(field(header, 58, 2)? == SECTION)?;
    let start = field(header, 40, 8)?;
    // Numbers too large for the file's header are kept in the first section's.
    let first = part(bytes, start, SECTION)?;
    let sections = match field(header, 60, 2)? {
        0 => field(first, 32, 8)?,
        count => count,
    };
    let names = match field(header, 62, 2)? {
        0xffff => field(first, 40, 4)?,
        index => index,
    };
    let table = part(bytes, start, sections.checked_mul(SECTION)?)?;
    let names_len = field(table, names * SECTION + 32, 8)?;
    for section in table.chunks(SECTION as usize) {
        require(field(section, 0, 4)? < names_len)?;
        if !EMPTY_SECTIONS.contains(&field(section, 4, 4)?) {
            part(bytes, field(section, 24, 8)?, field(section, 32, 8)?)?;
        }
    }
    Some(())
}

fn check_fatbin(bytes: &[u8]) -> Option<()> {
    let header = field(bytes, 6, 2)?;
    require(header >= 16)?;
    let mut entries = part(bytes, header, field(bytes, 8, 8)?)?;
    while !entries.is_empty() {
        let (header, size) = (field(entries, 4, 4)?, field(entries, 8, 8)?);
        let compressed_size = field(entries, 16, 4)?;
        require(header >= 48 && compressed_size <= size)?;
        let payload = part(entries, header, size)?;
        if compressed_size == 0 && payload.starts_with(CUBIN_MAGIC) {
            check_cubin(payload)?;
        }
        entries = &entries[(header + size) as usize..];
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(bytes: &mut [u8], at: usize, width: usize, value: u64) {
        bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }

    /// A header, a section of names and one of shared memory, then the names.
    fn cubin() -> Vec<u8> {
        let mut bytes = vec![0; 200];
        bytes[..6].copy_from_slice(b"\x7fELF\x02\x01");
        let header = [(40, 8, 64), (58, 2, 64), (60, 2, 2)];
        let sections = [(68, 4, 3), (88, 8, 192), (96, 8, 8), (132, 4, 8), (160, 8, 1 << 20)];
        for (at, width, value) in header.into_iter().chain(sections) {
            put(&mut bytes, at, width, value);
        }
        bytes
    }

    fn fatbin(payload: &[u8]) -> Vec<u8> {
        let (mut bytes, len) = (vec![0; 80], payload.len() as u64);
        for (at, width, value) in
            [(0, 4, 0xBA55_ED50), (6, 2, 16), (8, 8, 64 + len), (20, 4, 64), (24, 8, len)]
        {
            put(&mut bytes, at, width, value);
        }
        [&bytes, payload].concat()
    }

    #[test]
    fn a_binary_image_is_accepted_whole_and_refused_if_cut_anywhere() {
        for bytes in [cubin(), fatbin(&cubin())] {
            assert_eq!(check(&bytes).unwrap(), None);
            assert!((0..bytes.len()).all(|len| check(&bytes[..len]).is_err()));
        }
    }

    #[test]
    fn a_size_that_passes_the_end_is_refused_even_if_it_wraps_around() {
        for size in [9, u64::MAX] {
            let mut bytes = cubin();
            put(&mut bytes, 96, 8, size);
            assert!(check(&bytes).is_err());
            assert!(check(&fatbin(&bytes)).is_err());
        }
    }

    #[test]
    fn ptx_is_accepted_with_or_without_a_closing_nul() {
        for text in [".version 8.0\n   ", ".version 8.0\0"] {
            assert_eq!(check(text.as_bytes()).unwrap(), Some(text.trim_end_matches('\0')));
        }
    }

    #[test]
    fn other_bytes_are_refused() {
        for bytes in [&b""[..], b"<html>", b"\xb1CbF.version", b".version 8.0\0.target"] {
            let message = check(bytes).unwrap_err().to_string();
            assert!(message.contains("not PTX"), "{message}");
        }
    }
}
