//! The folders where toolkits, conda and pip put CUDA's libraries.

#![forbid(unsafe_code)]

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

const LIBRARY_FOLDERS: &[&str] = if cfg!(windows) {
    &["bin/x64", "bin/x86_64", "bin", "Library/bin"]
} else {
    &["lib64", "lib"]
};

/// The folders that exist, best first. `wheel` is the component's folder in CUDA 12's wheels.
///
/// Python is asked for its packages only if the caller gets that far.
pub(super) fn toolkit_folders(wheel: &str) -> impl Iterator<Item = PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let toolkits = [
        variable("CUDA_HOME"),
        variable("CUDA_PATH"),
        cfg!(unix).then(|| "/usr/local/cuda".into()),
        variable("CONDA_PREFIX"),
    ];
    let wheels = std::iter::once_with(python_path)
        .flatten()
        .flat_map(move |packages| ["cu13", wheel].map(|part| packages.join("nvidia").join(part)));
    toolkits
        .into_iter()
        .flatten()
        .chain(wheels)
        .flat_map(|prefix| LIBRARY_FOLDERS.iter().map(move |folder| prefix.join(folder)))
        .filter(|folder| folder.is_dir())
}

/// The commands that start Python, best first. On Windows an environment has only `python`, and
/// `py` finds an installation that is not on `PATH`.
const PYTHONS: &[&str] =
    if cfg!(windows) { &["python", "python3", "py"] } else { &["python3", "python"] };

/// Where the first Python on `PATH` that runs imports from. Only it knows: think of virtual
/// environments, version managers and user installs.
fn python_path() -> Vec<PathBuf> {
    let output = PYTHONS.iter().find_map(|python| {
        let mut command = Command::new(python);
        command.args(["-c", "import sys; print(*sys.path, sep='\\n')"]);
        // On Windows it would print in the system's code page.
        command.env("PYTHONIOENCODING", "utf-8");
        // The Microsoft Store and version managers leave commands that only say how to get one.
        let output = command.stdin(Stdio::null()).output().ok()?;
        output.status.success().then_some(output)
    });
    let listing = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing)
        .lines()
        .map(PathBuf::from)
        // Python lists the working folder as an empty entry, and no library should come from there.
        .filter(|folder| folder.is_absolute())
        .collect()
}
