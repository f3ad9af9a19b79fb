//! The part of `cargo xtask kernels` that compiles kernels written in Rust to PTX.
//!
//! It builds `core` for the target from source, so that no further rustup component is needed.

#![forbid(unsafe_code)]

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{command, vendor, workspace};

pub(crate) fn run(check: bool) -> Result<()> {
    let version = vendor::RUST_SOURCE.version;
    let found = command::output(Command::new("rustc").arg("--version"))?;
    // Only its own compiler builds that `core`, and another would write other PTX.
    if !found.starts_with(&format!("rustc {version} ")) {
        eprintln!("skipped the kernels written in Rust: they need rustc {version}, not {found}");
        return Ok(());
    }
    let work = workspace::target_dir()?.join("vendor").join(format!("nvptx-core-{version}"));
    if !work.join("libcompiler_builtins.rmeta").exists() {
        build_core(&work)?;
    }
    let mut files = Vec::new();
    for source in workspace::find(&workspace::root(), "crates/*/**/kernels/rust_*.rs")? {
        let output = work.join("kernel.ptx");
        command::run(
            rustc(&work).args(["--deny=warnings", "--emit=asm", "-o"]).arg(&output).arg(&source),
        )?;
        files.push((source.with_extension("ptx"), fs::read_to_string(output)?));
    }
    workspace::update(&files, check, "kernels")
}

/// Kernels inline what they use of `core`, so its metadata is enough.
fn build_core(work: &Path) -> Result<()> {
    workspace::empty_dir(work)?;
    // Every `no_std` crate needs one of this name, though no kernel calls into it.
    let builtins = work.join("compiler_builtins.rs");
    fs::write(&builtins, "#![feature(compiler_builtins)] #![compiler_builtins] #![no_std]")?;
    let core = vendor::RUST_SOURCE.fetch()?.join("core/src/lib.rs");
    for (name, source) in [("core", core), ("compiler_builtins", builtins)] {
        command::run(
            rustc(work)
                .args(["--cap-lints=allow", "--emit=metadata", "-Zalways-encode-mir"])
                .args(["--crate-name", name, "--out-dir"])
                .args([work, &source]),
        )?;
    }
    Ok(())
}

fn rustc(libraries: &Path) -> Command {
    let mut rustc = Command::new("rustc");
    // The calling convention of kernels is unstable.
    rustc.env("RUSTC_BOOTSTRAP", "1");
    rustc.args(["--target=nvptx64-nvidia-cuda", "-Ctarget-cpu=sm_50", "-O"]);
    rustc.args(["--edition=2024", "--crate-type=rlib", "-L"]).arg(libraries);
    rustc
}
