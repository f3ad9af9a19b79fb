//! Other work for the host's cores: threads of normal priority that only spin.

#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};

/// Keeps cores busy until it is dropped.
pub(super) struct Load {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub(super) fn start(threads: usize) -> Result<Self> {
        let mut load = Self { stop: Arc::default(), threads: Vec::new() };
        for _ in 0..threads {
            let stop = Arc::clone(&load.stop);
            // With no hint that it waits, since a hypervisor may take that as leave to run another.
            let thread = thread::Builder::new().spawn(move || while !stop.load(Relaxed) {});
            load.threads.push(
                thread.map_err(|error| anyhow!("cannot start {threads} busy threads: {error}"))?,
            );
        }
        Ok(load)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
