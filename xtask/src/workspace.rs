//! Where the workspace keeps things, and how generated files in it are written or checked.

#![forbid(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command;

/// The top of the checkout.
pub(crate) fn root() -> PathBuf {
    // The value at run time comes first, since checkouts may share one target folder.
    let xtask = std::env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    xtask.parent().unwrap_or(&xtask).to_owned()
}

/// What cargo knows of the workspace's own packages.
pub(crate) fn metadata() -> Result<Value> {
    let json =
        command::output(command::cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    Ok(serde_json::from_str(&json)?)
}

/// The packages in `metadata` that go to crates.io.
pub(crate) fn published(metadata: &Value) -> impl Iterator<Item = &Value> {
    list(&metadata["packages"]).iter().filter(|package| package["publish"].is_null())
}

/// The elements of a JSON array; none for anything else.
pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty for anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Cargo's target folder.
pub(crate) fn target_dir() -> Result<PathBuf> {
    let metadata = metadata()?;
    let folder = metadata["target_directory"].as_str();
    Ok(folder.context("cargo named no target folder")?.into())
}

/// The files below `folder` that match a glob `pattern`, sorted.
pub(crate) fn find(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    Ok(glob::glob(&format!("{folder}/{pattern}"))?.collect::<Result<_, _>>()?)
}

/// Removes `folder` with its contents, if it exists, and creates it empty.
pub(crate) fn empty_dir(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("removing {}", folder.display()))?;
    }
    fs::create_dir_all(folder).with_context(|| format!("creating {}", folder.display()))
}

/// Brings generated `files` up to date, or with `check` fails if any is not.
pub(crate) fn update(files: &[(PathBuf, String)], check: bool, task: &str) -> Result<()> {
    let mut stale = Vec::new();
    for (path, text) in files {
        if fs::read_to_string(path).is_ok_and(|old| old == *text) {
            continue;
        }
        let name = path.strip_prefix(root()).unwrap_or(path).display();
        if check {
            stale.push(name.to_string());
        } else {
            fs::write(path, text).with_context(|| format!("writing {name}"))?;
            println!("wrote {name}");
        }
    }
    ensure!(stale.is_empty(), "out of date: {}; run `cargo xtask {task}`", stale.join(", "));
    println!("{task}: {} files up to date", files.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_names_the_drifted_file_and_leaves_it_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("drifted.rs");
        fs::write(&path, "old").unwrap();
        let files = [(path.clone(), "new".to_owned())];

        let error = update(&files, true, "bindings").unwrap_err();
        assert!(error.to_string().contains("drifted.rs"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");

        update(&files, false, "bindings").unwrap();
        update(&files, true, "bindings").unwrap();
    }
}
