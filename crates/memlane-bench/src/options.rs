//! The command line.

#![forbid(unsafe_code)]

use std::fmt::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

use crate::table::size;

/// Measures memlane beside cudarc, the raw drivers and other loaders.
#[derive(Debug, Parser)]
pub(crate) struct Options {
    /// The groups to run, in this order [default: all that are not opt-in]
    pub(crate) groups: Vec<String>,
    /// Leave these groups out
    #[arg(long, value_delimiter = ',', value_name = "GROUP,...")]
    pub(crate) skip: Vec<String>,
    /// Such as cuda:1, opencl or cpu [default: the best]
    #[arg(long)]
    pub(crate) device: Option<String>,
    /// Allow only this many cores, to memlane and its peers alike
    #[arg(long)]
    pub(crate) cores: Option<NonZeroUsize>,
    /// Keep this many threads spinning beside every group; the targets stay those of a quiet host
    #[arg(long, value_name = "N")]
    pub(crate) busy: Option<usize>,
    /// Measure memlane alone, for tuning
    #[arg(long)]
    pub(crate) ours_only: bool,
    /// Repeat the staged groups with each of these numbers of workers
    #[arg(long, value_delimiter = ',', value_name = "N,...")]
    pub(crate) staging_threads: Vec<usize>,
    /// Repeat the staged groups with each of these amounts of staging memory
    #[arg(long, value_delimiter = ',', value_name = "SIZE,...", value_parser = bytes)]
    pub(crate) staging_limit: Vec<usize>,
    /// Timed laps after the first call; a slow contender runs fewer
    #[arg(long, default_value = "15")]
    pub(crate) laps: NonZeroUsize,
    /// Divide the large sizes and counts by this power of two [default: 1 on a GPU, else 64]
    #[arg(long, value_parser = divisor)]
    pub(crate) shrink: Option<usize>,
    /// Where to put the files that are loaded [default: the system's temporary folder]
    #[arg(long)]
    pub(crate) dir: Option<PathBuf>,
    /// A checkpoint of bf16 weights, for the groups that offload [default: generated values]
    #[arg(long, value_name = "FILE")]
    pub(crate) weights: Option<PathBuf>,
    /// Also write every figure to this file
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
    /// Give up on a group after this long without a result
    #[arg(long, default_value = "120", value_name = "SECONDS")]
    pub(crate) timeout: NonZeroU64,
    /// Be the process that keeps this many cores busy.
    #[arg(long, hide = true)]
    pub(crate) spin: Option<usize>,
    /// Be the process that measures, starting at this job.
    #[arg(long, hide = true)]
    pub(crate) worker_from: Option<usize>,
}

fn bytes(text: &str) -> Result<usize> {
    Ok(parse_size::parse_size(text)?.try_into()?)
}

fn divisor(text: &str) -> Result<usize> {
    let divisor: usize = text.parse()?;
    (divisor.is_power_of_two() && divisor <= 256)
        .then_some(divisor)
        .context("expected a power of two from 1 to 256")
}

/// What is set on each context. `None` leaves memlane's default.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Staging {
    pub(crate) threads: Option<usize>,
    pub(crate) limit: Option<usize>,
}

impl Staging {
    /// What tells this setting's rows from the others'.
    pub(crate) fn suffix(self) -> String {
        let mut suffix = String::new();
        if let Some(threads) = self.threads {
            let _ = write!(suffix, ", {threads} thr");
        }
        if let Some(limit) = self.limit {
            let _ = write!(suffix, ", {}", size(limit));
        }
        suffix
    }
}
