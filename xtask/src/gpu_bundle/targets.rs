//! Chooses the bundle's targets, and builds those and no others.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{self, cargo};
use crate::workspace::{list, text};

/// One cargo target, and its place in the bundle.
pub(super) struct Target {
    package: String,
    name: String,
    /// Cargo's word for it. A `lib` stands for its unit tests.
    kind: String,
    source: String,
    folder: &'static str,
    file: String,
}

impl Target {
    fn new(package: &str, target: &Value) -> Option<Self> {
        let (name, kind) = (text(&target["name"]), text(&target["kind"][0]));
        let (folder, file) = match kind {
            "lib" if target["test"] == true => ("tests", format!("{package}-unit")),
            "test" => ("tests", format!("{package}-{name}")),
            "example" if target["crate_types"][0] == "cdylib" => {
                ("lib", format!("lib{}.so", name.replace('-', "_")))
            }
            "example" if package.ends_with("-bench") => ("bench", name.to_owned()),
            "example" => ("examples", name.to_owned()),
            "bench" => ("bench", name.to_owned()),
            "bin" => ("bin", name.to_owned()),
            _ => return None,
        };
        let source = text(&target["src_path"]).to_owned();
        Some(Self {
            package: package.to_owned(),
            name: name.to_owned(),
            kind: kind.to_owned(),
            source,
            folder,
            file,
        })
    }

    /// Whether it is called `name` itself, leaving its package aside.
    fn is_called(&self, name: &str) -> bool {
        self.file == name || (self.kind != "lib" && self.name == name)
    }
}

/// Every target, or those that `only` names. A name is a target's if any has it, else a package's.
pub(super) fn select(metadata: &Value, only: &[String]) -> Result<Vec<Target>> {
    let mut all = Vec::new();
    // candle's CUDA code needs the toolkit to build.
    let is_bundled =
        |package: &&Value| !matches!(text(&package["name"]), "xtask" | "memlane-candle");
    for package in list(&metadata["packages"]).iter().filter(is_bundled) {
        let skipped = list(&package["metadata"]["gpu-bundle"]["skip"]);
        let kept =
            list(&package["targets"]).iter().filter(|target| !skipped.contains(&target["name"]));
        all.extend(kept.filter_map(|target| Target::new(text(&package["name"]), target)));
    }
    let mut packages = Vec::new();
    for name in only.iter().filter(|name| !all.iter().any(|target| target.is_called(name))) {
        let known: Vec<_> = all.iter().map(|target| target.file.as_str()).collect();
        ensure!(
            all.iter().any(|target| target.package == *name),
            "no target or package is called {name}; the targets are {}",
            known.join(", ")
        );
        packages.push(name);
    }
    all.retain(|target| {
        only.is_empty()
            || packages.contains(&&target.package)
            || only.iter().any(|name| target.is_called(name))
    });
    Ok(all)
}

/// Builds `targets`, and returns each one's file with its path inside the bundle.
pub(super) fn build(targets: &[Target]) -> Result<Vec<(PathBuf, PathBuf)>> {
    const FORMAT: &str = "--message-format=json-render-diagnostics";
    // Naming the whole workspace keeps dependencies' features the same whatever is chosen, so a
    // narrower bundle reuses a wider one's work.
    const WORKSPACE: [&str; 4] =
        ["--workspace", "--exclude=xtask", "--exclude=memlane-candle", FORMAT];
    const TESTS: [&str; 2] = ["--profile=gpu-tests", "--all-features"];
    let flag = |target: &Target| format!("--{}={}", target.kind, target.name);
    let (programs, tests): (Vec<_>, Vec<_>) =
        (targets.iter().filter(|target| target.kind != "lib"))
            .partition(|target| matches!(target.folder, "bin" | "bench"));
    let mut messages = String::new();
    // Programs are built as users get them, since test hooks and tracing would slow what they
    // measure. They come first, so that the copies which tests build of them are not the ones found.
    if !programs.is_empty() {
        // Only their own packages, since an example brings in the dev-dependencies of all those named.
        let chosen = programs.iter().flat_map(|it| [format!("--package={}", it.package), flag(it)]);
        messages += &command::output(cargo().args(["build", "--release", FORMAT]).args(chosen))?;
    }
    if !tests.is_empty() {
        let tests = tests.into_iter().map(flag);
        messages += &command::output(cargo().arg("build").args(WORKSPACE).args(TESTS).args(tests))?;
    }
    if targets.iter().any(|target| target.kind == "lib") {
        let units = ["test", "--no-run", "--lib"];
        messages += &command::output(cargo().args(units).args(WORKSPACE).args(TESTS))?;
    }

    let artifacts: Vec<Value> =
        messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let locate = |target: &Target| {
        let artifact = artifacts.iter().find(|artifact| {
            artifact["reason"] == "compiler-artifact"
                && artifact["target"]["src_path"] == target.source
                && (target.kind != "lib" || artifact["profile"]["test"] == true)
        })?;
        let file = artifact["executable"].as_str().or(artifact["filenames"][0].as_str())?;
        Some((file.into(), [target.folder, &target.file].iter().collect()))
    };
    targets
        .iter()
        .map(|target| {
            locate(target).with_context(|| format!("cargo did not build {}", target.file))
        })
        .collect()
}
