//! `cargo xtask package`: proves that the crates work as they would be published. It uploads nothing.

#![forbid(unsafe_code)]

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::command;
use crate::workspace::{self, text};

const PROGRAM: &str = r#"fn main() -> Result<(), memlane::Error> {
    let ctx = memlane::Context::new()?;
    let back = memlane::DeviceBuffer::from_slice(&ctx, &[1_u32, 2, 3])?.to_vec()?;
    assert_eq!(back, [1, 2, 3]);
    println!("package: the packaged crates round-trip {back:?}");
    Ok(())
}
"#;

pub(crate) fn run() -> Result<()> {
    // Outside the checkout, neither the workspace nor its .cargo/config.toml can help the program.
    let outside = tempfile::tempdir()?;
    // Cargo caches the crates of a dry run by version and target folder. In a folder that it has
    // used before, it would verify each crate against an earlier run's copy of its siblings.
    let target = outside.path().join("target");
    let cargo = || {
        let mut cargo = command::cargo();
        cargo.env("CARGO_TARGET_DIR", &target);
        cargo
    };

    // Uncommitted changes are allowed, so that the check can run before a commit.
    command::run(cargo().args(["publish", "--workspace", "--dry-run", "--allow-dirty"]))?;

    let metadata = workspace::metadata()?;
    let published: Vec<_> = workspace::published(&metadata)
        .map(|package| (text(&package["name"]), text(&package["version"])))
        .collect();
    // The dry run verifies the archives but does not keep them.
    command::run(
        cargo()
            .args(["package", "--quiet", "--no-verify", "--allow-dirty"])
            .args(published.iter().flat_map(|(name, _)| ["--package", name])),
    )?;

    let mut manifest = format!(
        "[package]\nname = \"consumer\"\nedition = \"2024\"\n\n\
         [dependencies]\nmemlane = \"={}\"\n\n[patch.crates-io]\n",
        env!("CARGO_PKG_VERSION")
    );
    for (name, version) in published {
        let archive = target.join(format!("package/{name}-{version}.crate"));
        command::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(&outside))?;
        // The others would be unused patches, which cargo warns of.
        if matches!(name, "memlane" | "memlane-core" | "memlane-sys") {
            writeln!(manifest, "{name} = {{ path = \"../{name}-{version}\" }}")?;
        }
    }
    let consumer = outside.path().join("consumer");
    fs::create_dir_all(consumer.join("src"))?;
    fs::write(consumer.join("Cargo.toml"), manifest)?;
    fs::write(consumer.join("src/main.rs"), PROGRAM)?;
    command::run(cargo().current_dir(consumer).args(["run", "--quiet"]))
}
