//! One timed turn of one contender.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::host;
use crate::row::Sample;

/// One turn of a contender, which may prepare and check outside the part that it times.
#[derive(Debug)]
pub(crate) struct Lap {
    /// Whether this lap must check the bytes that it moved.
    pub(crate) checks: bool,
    /// How long to sleep before the timed part.
    pub(crate) pause: Option<Duration>,
    pub(crate) sample: Option<Sample>,
    pub(crate) seconds: f64,
}

impl Lap {
    /// Times `work`, which does `amount` bytes or calls, and returns once the device has finished.
    pub(crate) fn time<R>(&mut self, amount: usize, work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.pause.into_iter().for_each(std::thread::sleep);
        let (cpu, start) = (host::cpu_time(), Instant::now());
        let made = work()?;
        let (wall, cpu) = (start.elapsed(), host::cpu_time() - cpu);
        self.record(amount, wall.as_secs_f64(), cpu.as_secs_f64());
        Ok(made)
    }

    /// Takes the seconds that some other clock measured.
    pub(crate) fn record(&mut self, amount: usize, wall: f64, cpu: f64) {
        (self.sample, self.seconds) = (Some(Sample::new(amount, wall, cpu)), wall);
    }
}
