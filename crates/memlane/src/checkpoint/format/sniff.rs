//! Format sniffing: recognises what a failed download leaves under a checkpoint's name, so that the
//! error can say what to do rather than which byte was wrong.

/// How much of a file's start [`identify`] wants to see.
pub(crate) const TELLING_BYTES: usize = 256;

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
    } else if start.starts_with(b"PK\x03\x04") {
        "a zip archive, such as a PyTorch .bin or .pt file; convert it to safetensors"
    } else if start.starts_with(b"GGUF") {
        "a GGUF file, not safetensors"
    } else {
        return None;
    };
    Some(format!("this is {what}"))
}

/// The first words of a file that is plain text, which is most likely a server's answer.
pub(crate) fn quote(start: &[u8]) -> Option<String> {
    let words: String = String::from_utf8_lossy(start).trim().chars().take(80).collect();
    (is_text(start) && !words.is_empty()).then(|| format!("this is text, not safetensors: {words}"))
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
