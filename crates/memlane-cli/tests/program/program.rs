//! Starts the program, judges how it ended, and knows the right answer.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

/// Read before any OpenCL loader can have cut it short.
pub(crate) static OPENCL_DRIVERS: LazyLock<Option<(&str, OsString)>> =
    LazyLock::new(|| Some("OCL_ICD_FILENAMES").zip(env::var_os("OCL_ICD_FILENAMES")));

/// A folder that the program runs in.
pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn write(
        &self,
        name: impl AsRef<std::path::Path>,
        bytes: impl AsRef<[u8]>,
    ) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// The program with these arguments, which are split at spaces. It defaults to the CPU.
    pub(crate) fn memlane(&self, arguments: &str) -> Command {
        let mut command = Command::new(match env::var_os("MEMLANE_BUNDLE") {
            Some(bundle) => PathBuf::from(bundle).join("bin/memlane"),
            None => env!("CARGO_BIN_EXE_memlane").into(),
        });
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command.env("MEMLANE_DEVICE", "cpu").stdin(Stdio::null());
        command.envs(OPENCL_DRIVERS.clone());
        command
    }
}

pub(crate) trait Outcome {
    /// Expects success, and returns standard output.
    fn text(&mut self) -> String;
    fn json(&mut self) -> Value;
    /// Expects failure, with nothing but one line on standard error that has all of `words`.
    fn fails_with(&mut self, words: &[&str]);
}

impl Outcome for Command {
    #[track_caller]
    fn text(&mut self) -> String {
        succeeded(self.output().unwrap())
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.arg("--json").text()).unwrap()
    }

    #[track_caller]
    fn fails_with(&mut self, words: &[&str]) {
        failed_with(self.output().unwrap(), words);
    }
}

#[track_caller]
pub(crate) fn failed_with(output: Output, words: &[&str]) {
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {complaint}", output.status);
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
    let line = complaint.strip_suffix('\n').unwrap();
    assert!(line.starts_with("error: ") && !line.contains(char::is_control), "{complaint:?}");
    assert!(words.iter().all(|word| line.contains(word)), "{words:?} are not in: {line}");
}

#[track_caller]
pub(crate) fn succeeded(output: Output) -> String {
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {complaint}", output.status);
    // No bar is drawn, since standard error is no terminal.
    assert!(!complaint.contains(['\r', '\u{1b}']), "{complaint:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Adler-32 by its definition in RFC 1950.
pub(crate) fn adler32(bytes: &[u8]) -> u32 {
    let (mut low, mut high) = (1, 0);
    for &byte in bytes {
        low = (low + u32::from(byte)) % 65521;
        high = (high + low) % 65521;
    }
    high << 16 | low
}

pub(crate) fn noise(len: usize) -> Vec<u8> {
    (0..len as u64)
        .map(|at| (at.wrapping_mul(at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}

#[track_caller]
pub(crate) fn assert_describes(report: &Value, bytes: &[u8]) {
    assert_eq!(report["bytes"], bytes.len(), "{report}");
    assert_eq!(report["adler32"], adler32(bytes), "{report}");
}
