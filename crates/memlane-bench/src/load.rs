//! Other work for the host's cores: threads of normal priority that only spin.
//!
//! They run in a process of their own, so that they stay out of the CPU time that rows report.

#![forbid(unsafe_code)]

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Barrier};
use std::{env, hint, thread};

use anyhow::{Context, Result};

/// Keeps cores busy until it is dropped.
pub(crate) struct Load(Child);

impl Load {
    /// Returns once all the threads run.
    pub(crate) fn start(threads: usize) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--spin", &threads.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut load = Self(command.spawn().context("starting the busy threads")?);
        let ready = load.0.stdout.as_mut().context("the busy threads have no output")?;
        ready.read_exact(&mut [0]).context("waiting for the busy threads")?;
        Ok(load)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.0.wait();
    }
}

/// The other process's part. It ends with its input, and so with its parent however that ends.
pub(crate) fn spin(threads: usize) -> Result<()> {
    let started = Arc::new(Barrier::new(threads + 1));
    for _ in 0..threads {
        let started = Arc::clone(&started);
        thread::Builder::new().spawn(move || {
            started.wait();
            (0_u64..u64::MAX).for_each(|turn| _ = hint::black_box(turn));
        })?;
    }
    started.wait();
    io::stdout().write_all(b"\n")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
