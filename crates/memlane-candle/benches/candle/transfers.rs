//! `to_device` in both directions: one long move, and short ones back to back.

use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use crate::{median, models, report};

const LAPS: usize = 5;

type Move = fn(&Tensor, &Device) -> candle_core::Result<Tensor>;

/// The median seconds of one call: ours, then candle's.
fn race(source: &Tensor, to: &Device, card: &Device, expected: &[u8]) -> Result<[f64; 2]> {
    let calls = ((32 << 20) / expected.len()).clamp(1, 500);
    let mut times = [vec![], vec![]];
    for lap in 0..LAPS {
        let contenders: [Move; 2] = [memlane_candle::to_device, Tensor::to_device];
        for (times, contender) in times.iter_mut().zip(contenders) {
            card.synchronize()?;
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
    let (card, data) = (Device::new_cuda(0)?, models::weights(256 << 20));
    let mut are_met = true;
    for (size, bytes) in
        [("256 MiB", data.len()), ("1 MiB", 1 << 20), ("64 KiB", 64 << 10), ("4 B", 4)]
    {
        let on_host = Tensor::new(&data[..bytes], &Device::Cpu)?;
        let on_card = on_host.to_device(&card)?;
        for (way, source, to, times) in
            [("up", &on_host, &card, 6.0), ("down", &on_card, &Device::Cpu, 10.0)]
        {
            let [ours, theirs] = race(source, to, &card, &data[..bytes])?;
            let (gain, rate) = (theirs / ours, |seconds: f64| bytes as f64 / seconds / 1e9);
            let (figures, is_met) = if bytes == data.len() {
                let (ours, theirs) = (rate(ours), rate(theirs));
                (format!("{ours:.1} GB/s, candle {theirs:.2}: {gain:.2}x [{times}]"), gain >= times)
            } else {
                let (ours, theirs) = (ours * 1e6, theirs * 1e6);
                let figures =
                    format!("{ours:.1} us, candle {theirs:.1}: {gain:.2}x [0.85, or +1 us]");
                (figures, gain >= 0.85 || ours <= theirs + 1.0)
            };
            are_met &= report(&format!("to_device {way}, {size}"), figures, is_met);
        }
    }
    Ok(are_met)
}
