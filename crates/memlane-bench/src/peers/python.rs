//! The Python peers, in processes of their own. `loaders.py` or `memory_saver.py` is the other end.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::lap::Lap;

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Timed { wall: f64, cpu: f64 },
    Failed { error: String },
}

pub(crate) struct Python(RefCell<(Child, BufReader<ChildStdout>)>);

impl Python {
    /// Returns at once. The file need not exist until the first load.
    pub(crate) fn start(device: usize, file: &Path) -> Result<Self> {
        Self::run(include_str!("loaders.py"), device, file, &[])
    }

    /// Returns at once. `memory_saver.py` says what the arguments and the requests are.
    pub(crate) fn memory_saver(device: usize, sample: &Path, sizes: [usize; 3]) -> Result<Self> {
        Self::run(include_str!("memory_saver.py"), device, sample, &sizes)
    }

    fn run(script: &str, device: usize, file: &Path, numbers: &[usize]) -> Result<Self> {
        let mut child = Command::new("python3")
            .args(["-c", script, &device.to_string()])
            .arg(file)
            .args(numbers.iter().map(usize::to_string))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("starting python3")?;
        let answers = BufReader::new(child.stdout.take().context("python3 has no output")?);
        Ok(Self(RefCell::new((child, answers))))
    }

    /// Call it once. If Python has ended instead, each lap says so.
    pub(crate) fn wait_until_ready(&self) {
        let _ = self.0.borrow_mut().1.read_line(&mut String::new());
    }

    /// Has `loader` load the file, which holds `bytes` of tensors, by its own clock.
    pub(crate) fn lap(&self, lap: &mut Lap, loader: &str, bytes: usize) -> Result<()> {
        let (child, answers) = &mut *self.0.borrow_mut();
        let requests = child.stdin.as_mut().context("python3 has no input")?;
        let mut line = String::new();
        let asked = writeln!(requests, "{loader} {}", if lap.checks { "check" } else { "time" });
        ensure!(asked.is_ok() && answers.read_line(&mut line)? > 0, "python3 ended");
        match serde_json::from_str(&line)? {
            Answer::Timed { wall, cpu } => lap.record(bytes, wall, cpu),
            Answer::Failed { error } => bail!(error),
        }
        Ok(())
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.get_mut().0.wait();
    }
}
