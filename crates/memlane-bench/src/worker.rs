//! The process that measures.

#![forbid(unsafe_code)]

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::message::Message;
use crate::options::Options;
use crate::row::Row;
use crate::schedule;

/// The environment variable that names the folder for files.
pub(crate) const SCRATCH: &str = "MEMLANE_BENCH_SCRATCH";

/// Runs the jobs from `first` on, until one fails. Returns whether none did.
pub(crate) fn run(options: &Options, first: usize) -> Result<bool> {
    let scratch = PathBuf::from(std::env::var_os(SCRATCH).context("no supervisor started this")?);
    let mut bench = Bench::open(options, scratch)?;
    Message::Machine(bench.describe()).send();
    for job in schedule::jobs(options)?.into_iter().skip(first) {
        bench.staging = job.staging;
        if let Err(error) = (job.group.run)(&bench) {
            bench.report(Row::new(job.group.name).failure(format!("{error:#}")));
        }
        let healthy = !bench.has_failed();
        Message::Finished { healthy }.send();
        if !healthy {
            return Ok(false);
        }
    }
    Ok(true)
}
