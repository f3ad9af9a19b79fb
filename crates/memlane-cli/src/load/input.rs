//! What the user named, and how each kind gets to the device. Only data that cannot be read twice
//! is kept on the host for the comparison.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use memlane::checkpoint::{Checkpoint, Tensor, TensorSlice};
use memlane::{Context, DeviceBuffer, Error, FileLoader};

use super::convert::{Conversion, Float};
use super::read_back::{Original, Part};
use crate::{sample, size, terminal};

const SAMPLE_BYTES: usize = 256 << 20;
/// A file that claims no more is read once, as a pipe is. Those in /proc and /sys claim nothing or
/// one page whatever they hold, and change between two readings.
const MAX_UNTRUSTED: u64 = 64 << 10;

/// Whether a file is taken as plain bytes or as a checkpoint.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    ByName,
    Raw,
    /// With the type that its floats should have on the device.
    Tensors(Option<Float>),
}

pub(super) enum Input<'a> {
    /// The sample, or all that came out of a pipe.
    Held(Vec<u8>),
    File(&'a Path, u64),
    Checkpoint(&'a Path, Option<Float>),
}

impl<'a> Input<'a> {
    /// `room` is the most that the device could take.
    pub(super) fn open(path: Option<&'a Path>, reading: Reading, room: usize) -> Result<Self> {
        let Some(path) = path else {
            return sample::generate(SAMPLE_BYTES.min(room / 4)).map(Self::Held);
        };
        if let Reading::Tensors(float) = reading {
            ensure!(
                path != Path::new("-"),
                "a checkpoint cannot be read from standard input; name its file"
            );
            return Ok(Self::Checkpoint(path, float));
        }
        if path == Path::new("-") {
            return drain(io::stdin(), "standard input", room).map(Self::Held);
        }
        let name = path.display().to_string();
        let unreadable = |error| Error::io(format!("cannot read {name}"), error);
        let found = fs::metadata(path).map_err(unreadable)?;
        if matches!(reading, Reading::ByName)
            && (found.is_dir() || found.is_file() && is_named_as_checkpoint(path))
        {
            return Ok(Self::Checkpoint(path, None));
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
            Self::Checkpoint(path, float) => {
                let slices = slices(&Checkpoint::open(path)?, float)?;
                let total = slices.iter().map(TensorSlice::bytes).sum();
                Loaded::Checkpoint(loader(total).load_slices(&slices)?)
            }
        })
    }
}

/// Every tensor, whole. Integers and quantized blocks stay as they are, as in a model's own loader.
fn slices(checkpoint: &Checkpoint, float: Option<Float>) -> memlane::Result<Vec<TensorSlice>> {
    let slices = checkpoint.tensors().iter().map(|info| {
        let wanted = float.filter(|_| Float::of(info.dtype()).is_some());
        checkpoint.slice(info.name())?.convert(wanted.map_or(info.dtype(), Float::dtype))
    });
    slices.collect()
}

/// An input, once it is on the device.
pub(super) enum Loaded<'a> {
    Plain(DeviceBuffer<u8>, Original<'a>),
    Checkpoint(Vec<Tensor>),
}

impl Loaded<'_> {
    pub(super) fn parts(&self) -> Vec<Part<'_>> {
        match self {
            Self::Plain(buffer, original) => {
                vec![Part { buffer, original: *original, conversion: None }]
            }
            Self::Checkpoint(tensors) => (tensors.iter())
                .map(|tensor| Part {
                    buffer: tensor.as_bytes(),
                    original: Original::File(
                        tensor.info().path(),
                        tensor.info().file_range().start,
                    ),
                    conversion: Conversion::between(tensor.info().dtype(), tensor.dtype()),
                })
                .collect(),
        }
    }

    pub(super) fn tensors(&self) -> Option<&[Tensor]> {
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

/// Whether a file that was not named as a checkpoint seems to be one, whole or not, or an index.
pub(super) fn looks_like_checkpoint(path: &Path) -> bool {
    // Anything else may not be there to read a second time.
    if path == Path::new("-") || !path.is_file() {
        return false;
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
    // The length of a safetensors header is far below 4 GiB, and JSON follows it.
    let has_header = start.get(4..).and_then(|rest| rest.strip_prefix(&[0; 4]));
    [".sft", ".safetensor", ".gguf"].iter().any(|ending| name.ends_with(ending))
        || name.contains(".safetensors.") && name.ends_with(".json")
        || start.starts_with(b"GGUF")
        || has_header.is_some_and(|json| json.trim_ascii().starts_with(b"{"))
        || is_index(&String::from_utf8_lossy(&start))
}

fn is_index(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').trim_start().starts_with('{')
        && text.contains("\"weight_map\"")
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
