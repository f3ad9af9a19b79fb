//! `to_device` in both directions: one long move, and short ones, alone and back to back.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use crate::{median, models, report};

const LONG: usize = 256 << 20;

type Move = fn(&Tensor, &Device) -> candle_core::Result<Tensor>;

/// How the calls of a row come. Each lap ends with a synchronize.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    BackToBack,
    /// One to a lap, after 3 ms of sleep.
    Lone,
}

/// The median seconds of one call: ours, then candle's.
fn race(
    source: &Tensor,
    to: &Device,
    card: &Device,
    pace: Pace,
    expected: &[u8],
) -> Result<[f64; 2]> {
    let (laps, calls, pause) = match pace {
        Pace::BackToBack => (5, ((32 << 20) / expected.len()).clamp(1, 500), Duration::ZERO),
        Pace::Lone => (240, 1, Duration::from_millis(3)),
    };
    let mut times = [vec![], vec![]];
    for lap in 0..laps {
        let contenders: [Move; 2] = [memlane_candle::to_device, Tensor::to_device];
        for (times, contender) in times.iter_mut().zip(contenders) {
            card.synchronize()?;
            thread::sleep(pause);
            let start = Instant::now();
            let mut moved = contender(source, to)?;
            for _ in 1..calls {
                moved = contender(source, to)?;
            }
            card.synchronize()?;
            times.push(start.elapsed().as_secs_f64() / calls as f64);
            ensure!(lap > 0 || moved.to_vec1::<u8>()? == expected, "the bytes differ");
        }
    }
    Ok(times.map(median))
}

pub(crate) fn run() -> Result<bool> {
    let (card, data) = (Device::new_cuda(0)?, models::weights(LONG));
    let mut are_met = true;
    for (size, bytes, pace) in [
        ("256 MiB", LONG, Pace::BackToBack),
        ("1 MiB", 1 << 20, Pace::BackToBack),
        ("64 KiB", 64 << 10, Pace::BackToBack),
        ("4 B", 4, Pace::BackToBack),
        ("lone 256 KiB", 256 << 10, Pace::Lone),
        ("lone 64 KiB", 64 << 10, Pace::Lone),
        ("lone 16 KiB", 16 << 10, Pace::Lone),
        ("lone 4 B", 4, Pace::Lone),
    ] {
        let on_host = Tensor::new(&data[..bytes], &Device::Cpu)?;
        let on_card = on_host.to_device(&card)?;
        for (way, source, to, times) in
            [("up", &on_host, &card, 6.0), ("down", &on_card, &Device::Cpu, 10.0)]
        {
            let [ours, theirs] = race(source, to, &card, pace, &data[..bytes])?;
            let (gain, rate) = (theirs / ours, |seconds: f64| bytes as f64 / seconds / 1e9);
            let (figures, is_met) = if bytes == LONG {
                let (ours, theirs) = (rate(ours), rate(theirs));
                (format!("{ours:.1} GB/s, candle {theirs:.2}: {gain:.2}x [{times}]"), gain >= times)
            } else {
                let (ours, theirs) = (ours * 1e6, theirs * 1e6);
                let (least, slack) = if pace == Pace::Lone { (0.9, 3.0) } else { (0.85, 1.0) };
                let figures = format!(
                    "{ours:.1} us, candle {theirs:.1}: {gain:.2}x [{least}, or +{slack} us]"
                );
                (figures, gain >= least || ours <= theirs + slack)
            };
            are_met &= report(&format!("to_device {way}, {size}"), figures, is_met);
        }
    }
    Ok(are_met)
}
