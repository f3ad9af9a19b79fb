//! The method: lanes take turns, copies walk through more memory than the caches hold, and the
//! bytes are checked at the end.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::lanes::{Direction, Lane};
use super::report::{Rate, Rates};
use crate::{sample, size};

const FEWEST_ROUNDS: usize = 5;
/// Long enough for memlane's helpers to fall asleep, and for caches to cool.
pub(super) const PAUSE: Duration = Duration::from_millis(3);
/// Lone copies get this many times as long, since most of it goes on pauses and their tail needs many.
const LONE_TIME_FACTOR: u32 = 3;

/// How copies follow each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// Back to back.
    Runs,
    /// Each after a pause.
    Lone,
}

/// Pays the costs of a first call. The host's bytes survive it only by a real round trip.
pub(super) fn warm_up(lane: &mut dyn Lane) -> Result<()> {
    let all = 0..lane.host().len();
    lane.copy(Direction::Upload, all.clone())?;
    lane.host().fill(0);
    lane.copy(Direction::Download, all)
}

/// A wrong byte in any upload or download has reached the host's side by now.
pub(super) fn check(lane: &mut dyn Lane) -> Result<()> {
    ensure!(
        sample::matches(lane.host()),
        "data came back changed: the device or its link is faulty"
    );
    Ok(())
}

/// The lanes are the driver's, memlane's and the pinned one.
pub(super) fn rates(
    lanes: &mut [Box<dyn Lane>; 3],
    direction: Direction,
    bytes: usize,
    pace: Pace,
    time: Duration,
) -> Result<Rates> {
    let places = lanes[0].host().len() / bytes;
    let (copies, time) = match pace {
        // A turn of several small copies keeps the clock's cost, and the last lane's, out of the figure.
        Pace::Runs => (((16 << 20) / bytes).clamp(1, 32), time),
        Pace::Lone => (1, time * LONE_TIME_FACTOR),
    };
    let mut samples = [const { Vec::new() }; 3];
    let (begun, mut round) = (Instant::now(), 0);
    while round < FEWEST_ROUNDS || begun.elapsed() < time {
        for (lane, samples) in lanes.iter_mut().zip(&mut samples) {
            if pace == Pace::Lone {
                std::thread::sleep(PAUSE);
            }
            let clock = Instant::now();
            for copy in round * copies..(round + 1) * copies {
                let start = copy % places * bytes;
                lane.copy(direction, start..start + bytes)?;
            }
            samples.push(size::rate(copies * bytes, clock.elapsed().as_secs_f64()));
        }
        round += 1;
    }
    let [driver, memlane, pinned] = samples.map(summary);
    Ok(Rates { driver, memlane, pinned })
}

fn summary(mut samples: Vec<f64>) -> Rate {
    samples.sort_by(f64::total_cmp);
    let quartile = |which: usize| samples[(samples.len() - 1) * which / 4];
    let p95 = samples[(samples.len() - 1) / 20];
    Rate { median: quartile(2), low: quartile(1), high: quartile(3), p95 }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Idle(Vec<u8>);

    impl Lane for Idle {
        fn host(&mut self) -> &mut [u8] {
            &mut self.0
        }

        fn copy(&mut self, _: Direction, _: std::ops::Range<usize>) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_lane_that_copies_nothing_fails_the_check() {
        let mut lane = Idle(sample::generate(4096).unwrap());
        warm_up(&mut lane).unwrap();
        assert!(check(&mut lane).is_err());
    }

    #[test]
    fn a_rate_is_the_median_between_its_quartiles() {
        let Rate { median, low, high, p95 } = summary(vec![90.0, 2.0, 4.0, 0.1, 3.0]);
        assert_eq!([p95, low, median, high], [0.1, 2.0, 3.0, 4.0]);
    }
}
