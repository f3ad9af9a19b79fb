//! Measures memlane beside its peers and the hardware's limits.
//!
//! Absolute figures move from machine to machine, so every target is a ratio within one run. The
//! exit status is 0 unless something failed to run or moved the wrong bytes: a missed target is
//! only reported.

mod bench;
mod data;
mod groups;
mod host;
mod kernels;
mod lap;
mod load;
mod message;
mod options;
mod peers;
mod race;
mod row;
mod schedule;
mod supervisor;
mod table;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use options::Options;

/// Does what the process's arguments ask.
pub fn run() -> ExitCode {
    if let Some(code) = groups::first_load::run_if_asked() {
        return code;
    }
    let matches = Options::command().after_help(groups::help()).get_matches();
    let options = Options::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match (options.spin, options.worker_from) {
        (Some(threads), _) => load::spin(threads).map(|()| true),
        (None, Some(first)) => worker::run(&options, first),
        (None, None) => supervisor::run(&options),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
