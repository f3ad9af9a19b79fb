//! `memlane load`: puts data on a device, checksums it there, and compares every byte that comes
//! back. Nothing is reported as loaded until that comparison has passed.

#![forbid(unsafe_code)]

mod convert;
mod input;
mod read_back;
mod report;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use self::convert::Float;
use self::input::{Input, Reading};
use self::report::{Report, TensorReport};
use crate::checksum::{Checksum, Sums};
use crate::{DeviceChoice, size, terminal};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Any file, - for standard input, a .safetensors file, its index or a model folder
    /// [default: a generated sample]
    file: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceChoice,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Reserve no more device memory than this, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    limit: Option<usize>,
    /// Bypass the page cache, which is faster for a file that is not in it
    #[arg(long)]
    direct_io: bool,
    /// Load a checkpoint's file as plain bytes, header and all
    #[arg(long)]
    raw: bool,
    /// Load the file as a checkpoint, whatever its name: safetensors, GGUF or an index
    #[arg(long, requires = "file", conflicts_with = "raw")]
    tensors: bool,
    /// Convert the F32, F16 and BF16 tensors to this type as they load; implies --tensors
    #[arg(
        long,
        value_name = "TYPE",
        ignore_case = true,
        requires = "file",
        conflicts_with = "raw"
    )]
    dtype: Option<Float>,
}

impl Options {
    fn reading(&self) -> Reading {
        if self.raw {
            Reading::Raw
        } else if self.tensors || self.dtype.is_some() {
            Reading::Tensors(self.dtype)
        } else {
            Reading::ByName
        }
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let device = options.device.find()?;
    let ctx = device.create_context()?;
    if let Some(limit) = options.limit {
        ctx.set_memory_limit(limit);
    }
    let room = options.limit.unwrap_or(usize::MAX).min(device.total_memory());
    let input = Input::open(options.file.as_deref(), options.reading(), room)?;
    let checksum = Checksum::new(&ctx)?;

    let start = Instant::now();
    let loaded = input.load(&ctx, options.direct_io)?;
    ctx.stream().synchronize()?;
    let load_seconds = start.elapsed().as_secs_f64();

    let parts = loaded.parts();
    let start = Instant::now();
    let sums = checksum.of(&parts.iter().map(|part| part.buffer).collect::<Vec<_>>())?;
    let checksum_seconds = start.elapsed().as_secs_f64();
    let read_back_seconds = read_back::compare(ctx.stream(), &parts)?.as_secs_f64();

    let bytes = parts.iter().map(|part| part.buffer.len()).sum();
    let report = Report {
        device: device.to_string(),
        device_name: device.name().to_owned(),
        file: options.file.as_ref().map(|path| path.display().to_string()),
        bytes,
        adler32: sums.iter().copied().fold(Sums::default(), Sums::then).adler32(),
        load_seconds,
        load_gb_per_s: size::rate(bytes, load_seconds),
        checksum_seconds,
        read_back_seconds,
        read_back_gb_per_s: size::rate(bytes, read_back_seconds),
        tensors: loaded.tensors().map(|tensors| {
            tensors.iter().zip(sums).map(|(tensor, sums)| TensorReport::new(tensor, sums)).collect()
        }),
    };
    if let (Some(path), Reading::ByName, None) = (&options.file, options.reading(), &report.tensors)
        && input::looks_like_checkpoint(path)
    {
        terminal::note(&format!(
            "{} looks like a checkpoint, but was loaded as plain bytes, so it may still be cut off or \
             damaged; --tensors checks it and loads its tensors",
            path.display()
        ));
    }
    match options.json {
        true => terminal::print_json(&report),
        false => terminal::print(&report.lines()),
    }
}
