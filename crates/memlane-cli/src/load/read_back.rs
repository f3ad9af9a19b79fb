//! Brings every byte back and compares it with its original, through two buffers of a fixed size.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use memlane::{DeviceBuffer, Stream};

use super::convert::Conversion;
use crate::terminal;

/// Large enough for a download to come near the link's rate.
const DOWNLOAD_BYTES: usize = 64 << 20;
/// Small enough to be in the cache still when it is compared.
const READ_BYTES: usize = 256 << 10;

/// A buffer, and what it should hold.
pub(super) struct Part<'a> {
    pub(super) buffer: &'a DeviceBuffer<u8>,
    pub(super) original: Original<'a>,
    /// What the load did to the original's values.
    pub(super) conversion: Option<Conversion>,
}

#[derive(Clone, Copy)]
pub(super) enum Original<'a> {
    Held(&'a [u8]),
    /// From this offset on.
    File(&'a Path, u64),
}

impl<'a> Original<'a> {
    fn open(self) -> io::Result<Box<dyn Read + 'a>> {
        match self {
            Self::Held(bytes) => Ok(Box::new(bytes)),
            Self::File(path, offset) => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(Box::new(file))
            }
        }
    }

    fn unreadable(self, error: io::Error) -> anyhow::Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => anyhow!("{} shrank while it was read", self.name()),
            _ => anyhow!("cannot read {} again: {error}", self.name()),
        }
    }

    fn name(self) -> String {
        match self {
            Self::Held(_) => "the input".to_owned(),
            Self::File(path, _) => path.display().to_string(),
        }
    }

    fn offset(self) -> u64 {
        match self {
            Self::Held(_) => 0,
            Self::File(_, offset) => offset,
        }
    }
}

/// Returns the time that the downloads took, without that of reading and comparing.
pub(super) fn compare(stream: &Stream, parts: &[Part<'_>]) -> Result<Duration> {
    let lens = || parts.iter().map(|part| part.buffer.len());
    let bar = terminal::byte_bar("comparing", Some(lens().sum::<usize>() as u64));
    // Not zeros, so that its pages are faulted in before the clock starts.
    let mut returned = vec![1_u8; lens().max().unwrap_or(0).min(DOWNLOAD_BYTES)];
    let (mut stored, mut converted) = (vec![0_u8; 2 * READ_BYTES], Vec::new());
    let mut downloading = Duration::ZERO;

    for &Part { buffer, original, conversion } in parts {
        let stored_len = |len| conversion.map_or(len, |conversion| conversion.stored_len(len));
        let mut reader = original.open().map_err(|error| original.unreadable(error))?;
        let mut at = original.offset();
        for start in (0..buffer.len()).step_by(DOWNLOAD_BYTES) {
            let returned = &mut returned[..DOWNLOAD_BYTES.min(buffer.len() - start)];
            let clock = Instant::now();
            stream.download(&buffer.view(start..start + returned.len()), returned)?;
            downloading += clock.elapsed();

            for piece in returned.chunks(READ_BYTES) {
                let stored = &mut stored[..stored_len(piece.len())];
                reader.read_exact(stored).map_err(|error| original.unreadable(error))?;
                let expected = conversion.map_or(&*stored, |it| it.apply(stored, &mut converted));
                if piece != expected {
                    let same = piece.iter().zip(expected).take_while(|(a, b)| a == b).count();
                    bail!(
                        "byte {} of {} came back different: either it changed meanwhile, or the \
                         device or its link is faulty",
                        at + stored_len(same) as u64,
                        original.name()
                    );
                }
                at += stored.len() as u64;
            }
            bar.inc(returned.len() as u64);
        }
    }
    Ok(downloading)
}

#[cfg(test)]
mod tests {
    use memlane::Device;

    use super::*;

    fn compared(on_device: &[u8], original: Original<'_>) -> Result<Duration> {
        let ctx = Device::find("cpu")?.create_context()?;
        let buffer = &DeviceBuffer::from_slice(&ctx, on_device)?;
        compare(ctx.stream(), &[Part { buffer, original, conversion: None }])
    }

    #[test]
    fn the_first_wrong_byte_is_named() {
        let original = vec![7; DOWNLOAD_BYTES + READ_BYTES + 9];
        let mut damaged = original.clone();
        damaged[original.len() - 2..].fill(0);
        let error = compared(&damaged, Original::Held(&original)).unwrap_err().to_string();
        assert!(error.starts_with(&format!("byte {} of", original.len() - 2)), "{error}");
    }

    #[test]
    fn a_file_that_has_shrunk_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"abc").unwrap();
        let error = compared(b"abcd", Original::File(file.path(), 0)).unwrap_err().to_string();
        assert!(error.contains("shrank"), "{error}");
    }
}
