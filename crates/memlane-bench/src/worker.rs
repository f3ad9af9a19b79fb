//! The process that measures. It reports to its supervisor in one JSON value per line.

#![forbid(unsafe_code)]

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::bench::Bench;
use crate::options::Options;
use crate::row::Row;

/// The environment variable that names the folder for files.
pub(crate) const SCRATCH: &str = "MEMLANE_BENCH_SCRATCH";

#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Message {
    Machine(String),
    Row(Row),
    /// A job has ended. Unless it was healthy, no other follows.
    Finished {
        healthy: bool,
    },
}

impl Message {
    pub(crate) fn send(&self) {
        println!("{}", serde_json::to_string(self).expect("a message has no map"));
    }
}

/// Runs the jobs from `first` on, until one fails. Returns whether none did.
pub(crate) fn run(options: &Options, first: usize) -> Result<bool> {
    let scratch = PathBuf::from(std::env::var_os(SCRATCH).context("no supervisor started this")?);
    let mut bench = Bench::open(options, scratch)?;
    Message::Machine(bench.describe()).send();
    for job in options.jobs()?.into_iter().skip(first) {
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
