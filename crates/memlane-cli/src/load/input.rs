//! What the user named, and how each kind gets to the device. Only data that cannot be read twice
//! is kept on the host for the comparison.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use memlane::safetensors::{Checkpoint, Tensors};
use memlane::{Context, DeviceBuffer, Error, FileLoader};

use super::read_back::{Original, Part};
use crate::{sample, size, terminal};

const SAMPLE_BYTES: usize = 256 << 20;
/// A file that claims no more is read once, as a pipe is. Those in /proc and /sys claim nothing or
/// one page whatever they hold, and change between two readings.
const MAX_UNTRUSTED: u64 = 64 << 10;

pub(super) enum Input<'a> {
    /// The sample, or all that came out of a pipe.
    Held(Vec<u8>),
    File(&'a Path, u64),
    Checkpoint(&'a Path),
}

impl<'a> Input<'a> {
    /// `room` is the most that the device could take.
    pub(super) fn open(path: Option<&'a Path>, raw: bool, room: usize) -> Result<Self> {
        let Some(path) = path else {
            return sample::generate(SAMPLE_BYTES.min(room / 4)).map(Self::Held);
        };
        if path == Path::new("-") {
            return drain(io::stdin(), "standard input", room).map(Self::Held);
        }
        let name = path.display().to_string();
        let unreadable = |error| Error::io(format!("cannot read {name}"), error);
        let found = fs::metadata(path).map_err(unreadable)?;
        if !raw && (found.is_dir() || found.is_file() && is_named_as_checkpoint(path)) {
            return Ok(Self::Checkpoint(path));
        }
        if found.is_file() && found.len() > MAX_UNTRUSTED {
            return Ok(Self::File(path, found.len()));
        }
        drain(File::open(path).map_err(unreadable)?, &name, room).map(Self::Held)
    }

    pub(super) fn load(&self, ctx: &Context, direct_io: bool) -> Result<Loaded<'_>> {
        let loader = |total| {
            let bar = terminal::byte_bar("loading", Some(total));
            FileLoader::new(ctx)
                .direct_io(direct_io)
                .on_progress(move |done, _| bar.set_position(done))
        };
        Ok(match *self {
            Self::Held(ref bytes) => {
                Loaded::Plain(DeviceBuffer::from_slice(ctx, bytes)?, Original::Held(bytes))
            }
            Self::File(path, len) => {
                Loaded::Plain(loader(len).load(path)?, Original::File(path, 0))
            }
            Self::Checkpoint(path) => {
                let checkpoint = Checkpoint::open(path)?;
                Loaded::Checkpoint(loader(checkpoint.bytes()).load_checkpoint(&checkpoint)?)
            }
        })
    }
}

/// An input, once it is on the device.
pub(super) enum Loaded<'a> {
    Plain(DeviceBuffer<u8>, Original<'a>),
    Checkpoint(Tensors),
}

impl Loaded<'_> {
    pub(super) fn parts(&self) -> Vec<Part<'_>> {
        match self {
            Self::Plain(buffer, original) => vec![Part { buffer, original: *original }],
            Self::Checkpoint(tensors) => (tensors.iter())
                .map(|tensor| Part {
                    buffer: tensor.as_bytes(),
                    original: Original::File(
                        tensor.info().path(),
                        tensor.info().file_range().start,
                    ),
                })
                .collect(),
        }
    }

    pub(super) fn tensors(&self) -> Option<&Tensors> {
        match self {
            Self::Plain(..) => None,
            Self::Checkpoint(tensors) => Some(tensors),
        }
    }
}

/// By name and not by content, so that a failed download is called one instead of being loaded.
fn is_named_as_checkpoint(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.ends_with(".safetensors") || name.contains(".safetensors.index") && name.ends_with(".json")
}

/// Stops as soon as the device could not hold it, since a pipe may never end.
fn drain(reader: impl Read, name: &str, room: usize) -> Result<Vec<u8>> {
    let bar = terminal::byte_bar("reading", None);
    let mut bytes = Vec::new();
    (bar.wrap_read(reader).take((room as u64).saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {name}: {error}"))?;
    ensure!(
        bytes.len() <= room,
        "out of memory: {name} holds more than the device's limit of {}",
        size::show(room)
    );
    Ok(bytes)
}
