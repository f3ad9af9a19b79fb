//! Maintenance commands, run as `cargo xtask COMMAND`.
//!
//! Whatever they download is pinned and kept under the target folder.

mod api;
mod bindings;
mod command;
mod gpu_bundle;
mod kernels;
#[cfg(test)]
mod layers;
#[cfg(test)]
mod manual;
mod package;
mod rust_kernels;
mod symbol_list;
mod symbols;
mod vendor;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Maintenance commands for the memlane workspace.
#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Regenerate memlane-sys from the vendors' headers (needs libclang, pip and micromamba).
    Bindings {
        /// Write nothing, and fail if the committed files differ.
        #[arg(long)]
        check: bool,
        /// Take the CUDA headers from this toolkit, in place of the pinned ones of its major version.
        #[arg(long, value_name = "DIR")]
        toolkit: Option<PathBuf>,
    },
    /// Compile each kernels/*.cu and rust_*.rs to the PTX beside it (needs pip and micromamba).
    Kernels {
        /// Write nothing, and fail if the committed files differ.
        #[arg(long)]
        check: bool,
    },
    /// Check the bound driver symbols against real 12.x and 13.x drivers (needs micromamba).
    Symbols,
    /// Build tests, examples, programs and benchmarks into .gpu-bundle, for a machine with no Rust.
    GpuBundle {
        /// Build only these targets or packages.
        #[arg(long, value_name = "NAME", num_args = 1..)]
        only: Vec<String>,
    },
    /// List each published library's public API in xtask/api.
    Api {
        /// Write nothing, and fail if the committed files differ.
        #[arg(long)]
        check: bool,
    },
    /// Rehearse publishing, then run a program against the packaged crates. Nothing is uploaded.
    Package,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bindings { check, toolkit } => bindings::run(check, toolkit.as_deref()),
        Task::Kernels { check } => kernels::run(check).and_then(|()| rust_kernels::run(check)),
        Task::Symbols => symbols::run(),
        Task::GpuBundle { only } => gpu_bundle::run(&only),
        Task::Api { check } => api::run(check),
        Task::Package => package::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
