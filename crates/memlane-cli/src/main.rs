//! The `memlane` program: lists devices, loads data onto one, and measures its link.
//!
//! Results go to standard output. A failure is one line on standard error and a non-zero exit.

mod bench;
mod checksum;
mod info;
mod load;
mod out_of_memory;
mod sample;
mod size;
mod terminal;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand};
use memlane::Device;

/// Check what this machine's GPUs can do with memory.
#[derive(Debug, Parser)]
#[command(name = "memlane", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the devices, and say why a backend is absent
    Info(info::Options),
    /// Put a file or a checkpoint on a device, checksum it there, and read it back
    Load(load::Options),
    /// Measure plain driver copies, memlane's and the pinned limit, by size
    Bench(bench::Options),
}

#[derive(Debug, Args)]
struct DeviceChoice {
    /// Such as cuda, cuda:1, opencl or cpu [default: MEMLANE_DEVICE, else the first listed]
    #[arg(long, short, value_name = "NAME")]
    device: Option<String>,
}

impl DeviceChoice {
    fn find(&self) -> memlane::Result<Device> {
        // A script that passes an empty variable means what an empty MEMLANE_DEVICE means.
        match self.device.as_deref().filter(|name| !name.trim().is_empty()) {
            Some(name) => Device::find(name),
            None => Device::best(),
        }
    }
}

fn main() -> ExitCode {
    out_of_memory::catch_failing_threads();
    let outcome = match Arguments::try_parse() {
        Ok(Arguments { command: Command::Info(options) }) => info::run(&options),
        Ok(Arguments { command: Command::Load(options) }) => load::run(&options),
        Ok(Arguments { command: Command::Bench(options) }) => bench::run(&options),
        Err(error) => return usage(&error),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // The causes are left out, since each message already ends with its own.
            terminal::complain(&error.to_string());
            ExitCode::FAILURE
        }
    }
}

/// Shows help as clap lays it out, and a mistake as one line.
fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let paragraphs: Vec<_> = (text.trim_start_matches("error: ").split("\n\n"))
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"))
        .map(str::trim)
        .collect();
    terminal::complain(&format!("{}; see --help", paragraphs.join("; ")));
    ExitCode::from(2)
}
