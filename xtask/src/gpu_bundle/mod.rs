//! `cargo xtask gpu-bundle`: gathers all that should run on a card into one folder that needs no Rust.
//!
//! A package keeps a target out, such as a test that runs rustc, by naming it in its manifest:
//! `[package.metadata.gpu-bundle] skip = ["loader"]`.

#![forbid(unsafe_code)]

mod targets;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{command, vendor, workspace};

pub(crate) fn run(only: &[String]) -> Result<()> {
    let targets = targets::select(&workspace::metadata()?, only)?;
    let built = targets::build(&targets)?;

    let root = workspace::root();
    let bundle = root.join(".gpu-bundle");
    workspace::empty_dir(&bundle)?;
    for (file, place) in built {
        let copy = bundle.join(place);
        install(&file, &copy)?;
        command::run(Command::new("strip").arg(copy))?;
    }
    for (package, name) in
        [(vendor::RUNTIME_12, "lib/libcudart.so.12"), (vendor::RUNTIME_13, "lib/libcudart.so.13")]
    {
        install(&package.fetch()?.join(name), &bundle.join(name))?;
    }
    for script in workspace::find(&root, "crates/*/**/*.py")? {
        install(&script, &bundle.join("scripts").join(script.file_name().unwrap_or_default()))?;
    }
    install(&root.join("xtask/src/gpu_bundle/run.sh"), &bundle.join("run.sh"))?;

    let mut bytes = 0;
    for file in workspace::find(&bundle, "**/*")?.iter().filter(|path| path.is_file()) {
        bytes += file.metadata()?.len();
    }
    let mib = bytes as f64 / f64::from(1 << 20);
    println!("gpu-bundle: {} targets, {mib:.1} MiB; see .gpu-bundle/run.sh --help", targets.len());
    Ok(())
}

fn install(file: &Path, copy: &Path) -> Result<()> {
    ensure!(!copy.exists(), "two files would both be {}; rename one", copy.display());
    fs::create_dir_all(copy.parent().unwrap_or(copy))?;
    fs::copy(file, copy).with_context(|| format!("copying {}", file.display()))?;
    Ok(())
}
