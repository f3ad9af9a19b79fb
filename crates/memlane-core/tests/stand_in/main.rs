//! The thin calls, against small libraries that rustc builds as the tests run.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod driver;
mod runtime;

use std::env;
use std::path::Path;
use std::process::Command;

use memlane_sys::LoadError;

/// Builds `libraries/NAME.rs` with `--cfg variant`, and opens it.
fn build<T>(
    name: &str,
    variant: &str,
    open: unsafe fn(&Path) -> Result<T, LoadError>,
) -> &'static T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stand_in.so");
    let status = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo", "-Adead_code"])
        .args(["--cfg", variant, "-o"])
        .arg(&path)
        .arg(format!("{}/tests/stand_in/libraries/{name}.rs", env!("CARGO_MANIFEST_DIR")))
        .status();
    assert!(status.unwrap().success());
    // SAFETY: the stand-ins have the vendor's signatures.
    Box::leak(Box::new(unsafe { open(&path) }.unwrap()))
}
