//! Format sniffing: tells the formats apart by their first bytes. It also recognises what else turns
//! up under a checkpoint's name, so that the error can say what to do rather than which byte was wrong.

use crate::checkpoint::limits;

/// How much of a file's start the functions here want to see.
pub(crate) const TELLING_BYTES: usize = 512;

/// The ways that a binary file can start, and what it is then.
const SIGNATURES: &[(&[&[u8]], &str)] = &[
    (
        &[b"PK\x03\x04"],
        "a zip archive, such as a PyTorch .bin or .pt file; convert it to safetensors",
    ),
    (
        &[b"\x80\x02", b"\x80\x03", b"\x80\x04\x95", b"\x80\x05\x95"],
        "a Python pickle, such as an old PyTorch .bin or .pt file; convert it to safetensors",
    ),
    (&[b"\x89HDF"], "an HDF5 file, such as Keras saves; convert it to safetensors"),
    (&[b"\x93NUMPY"], "a NumPy array; convert it to safetensors"),
    (&[b"lmgg", b"fmgg", b"tjgg", b"algg"], "a GGML file, from before GGUF; convert it to GGUF"),
    (&[b"GGUF"], "a GGUF file, which needs memlane's `gguf` feature"),
    (
        &[b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"7z\xbc\xaf", b"Rar!\x1a"],
        "a compressed file; unpack it first",
    ),
];

pub(crate) fn is_gguf(start: &[u8]) -> bool {
    start.starts_with(b"GGUF")
}

/// The format has no signature, but it starts with a header's length and then a JSON object.
pub(crate) fn is_safetensors(start: &[u8]) -> bool {
    start.split_first_chunk().is_some_and(|(len, json)| {
        u64::from_le_bytes(*len) <= limits::HEADER_BYTES && json.trim_ascii().starts_with(b"{")
    })
}

/// Whether it is a JSON object with one of an index's two keys, unlike a server's error in JSON.
pub(crate) fn is_index(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(without_mark(start));
    text.trim_start().starts_with('{')
        && (text.contains("\"weight_map\"") || text.contains("\"metadata\""))
}

/// What a file that starts with `start` is, once it is known to be no header or index.
pub(crate) fn identify(start: &[u8]) -> Option<String> {
    let start = &start[..start.len().min(TELLING_BYTES)];
    let text = String::from_utf8_lossy(without_mark(start));
    let lower = text.trim_start().to_ascii_lowercase();
    let what = if lower.starts_with("version https://git-lfs") {
        "a Git LFS pointer, not the data; fetch that with `git lfs pull`"
    } else if lower.starts_with("<?xml") && !lower.contains("<html") {
        "an XML page, such as a server's error; download the file again"
    } else if lower.starts_with('<') && is_text(start) {
        "an HTML page, such as a server's error or login page; download the raw file instead"
    } else if start.get(257..262) == Some(b"ustar") {
        "a tar archive; unpack it first"
    } else {
        SIGNATURES.iter().find(|(starts, _)| starts.iter().any(|magic| start.starts_with(magic)))?.1
    };
    Some(format!("this is {what}"))
}

/// The first words of a file that is plain text, which is most likely a server's answer.
pub(crate) fn quote(start: &[u8], expected: &str) -> Option<String> {
    let words: String = String::from_utf8_lossy(start).trim().chars().take(80).collect();
    (is_text(start) && !words.is_empty()).then(|| format!("this is text, not {expected}: {words}"))
}

pub(crate) fn cut_off(detail: impl std::fmt::Display) -> String {
    format!("the file is cut off, as by an incomplete download: {detail}")
}

/// Drops the byte order mark that Windows editors put before UTF-8.
pub(crate) fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
