//! The command line, and the list of jobs that it stands for.

#![forbid(unsafe_code)]

use std::fmt::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

use crate::groups::{self, Group};
use crate::table::size;

/// Measures memlane beside cudarc, the raw drivers and other loaders.
#[derive(Debug, Parser)]
#[command(after_help = groups::help())]
pub(crate) struct Options {
    /// The groups to run, in this order [default: all that are not opt-in]
    groups: Vec<String>,
    /// Leave these groups out
    #[arg(long, value_delimiter = ',', value_name = "GROUP,...")]
    skip: Vec<String>,
    /// Such as cuda:1, opencl or cpu [default: the best]
    #[arg(long)]
    pub(crate) device: Option<String>,
    /// Allow only this many cores, to memlane and its peers alike
    #[arg(long)]
    pub(crate) cores: Option<NonZeroUsize>,
    /// Measure memlane alone, for tuning
    #[arg(long)]
    pub(crate) ours_only: bool,
    /// Repeat the staged groups with each of these numbers of workers
    #[arg(long, value_delimiter = ',', value_name = "N,...")]
    staging_threads: Vec<usize>,
    /// Repeat the staged groups with each of these amounts of staging memory
    #[arg(long, value_delimiter = ',', value_name = "SIZE,...", value_parser = bytes)]
    staging_limit: Vec<usize>,
    /// Timed laps after the first call; a slow contender runs fewer
    #[arg(long, default_value = "15")]
    pub(crate) laps: NonZeroUsize,
    /// Divide the large sizes and counts by this power of two [default: 1 on a GPU, else 64]
    #[arg(long, value_parser = divisor)]
    pub(crate) shrink: Option<usize>,
    /// Where to put the files that are loaded [default: the system's temporary folder]
    #[arg(long)]
    pub(crate) dir: Option<PathBuf>,
    /// Also write every figure to this file
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
    /// Give up on a group after this long without a result
    #[arg(long, default_value = "120", value_name = "SECONDS")]
    pub(crate) timeout: NonZeroU64,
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) group: &'static Group,
    pub(crate) staging: Staging,
}

impl Options {
    pub(crate) fn jobs(&self) -> Result<Vec<Job>> {
        let find = |names: &[String]| -> Result<Vec<_>> {
            names.iter().map(|name| groups::find(name)).collect()
        };
        let (mut chosen, skipped) = (find(&self.groups)?, find(&self.skip)?);
        if chosen.is_empty() {
            chosen.extend(groups::ALL.iter().filter(|group| !group.opt_in));
        }
        chosen.retain(|group| skipped.iter().all(|other| other.name != group.name));

        let mut jobs = Vec::new();
        for group in chosen {
            let swept = |values: &[usize]| match group.staged && !values.is_empty() {
                true => values.iter().copied().map(Some).collect(),
                false => vec![None],
            };
            for threads in swept(&self.staging_threads) {
                for limit in swept(&self.staging_limit) {
                    jobs.push(Job { group, staging: Staging { threads, limit } });
                }
            }
        }
        Ok(jobs)
    }
}
