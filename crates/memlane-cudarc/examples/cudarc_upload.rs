//! Times cudarc's transfers of 1 GiB beside the one-line replacements, and checks every result.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cudarc::driver::CudaContext;

const BYTES: usize = 1 << 30;
const ROUNDS: usize = 3;

fn main() -> Result<()> {
    // Unlike cudarc, this says what is wrong on a machine without CUDA.
    let device = memlane::Device::find("cuda")?;
    let stream = CudaContext::new(0)?.default_stream();
    let host: Vec<u32> = (0..BYTES as u32 / 4).collect();
    println!(
        "1 GiB on {}; the best of {ROUNDS} rounds, each until the stream is idle",
        device.name()
    );

    let time = |work: &mut dyn FnMut() -> Result<()>| -> Result<Times> {
        let mut rounds = [Duration::ZERO; ROUNDS];
        for round in &mut rounds {
            let start = Instant::now();
            work()?;
            stream.synchronize()?;
            *round = start.elapsed();
        }
        Ok(Times { first: rounds[0], best: rounds.into_iter().fold(Duration::MAX, Duration::min) })
    };

    let mut slice = stream.alloc_zeros::<u32>(host.len())?;
    stream.synchronize()?;
    let theirs = time(&mut || Ok(stream.memcpy_htod(&host, &mut slice)?))?;
    stream.memset_zeros(&mut slice)?;
    let ours = time(&mut || Ok(memlane_cudarc::upload(&stream, &host, &mut slice)?))?;
    ensure!(stream.clone_dtoh(&slice)? == host, "`upload` moved the wrong data");
    report("memcpy_htod", theirs, "upload", ours);

    // Results are kept, so that freeing them is not timed.
    let mut slices = Vec::new();
    let theirs = time(&mut || keep(&mut slices, stream.clone_htod(&host)?))?;
    let ours = time(&mut || keep(&mut slices, memlane_cudarc::from_slice(&stream, &host)?))?;
    ensure!(stream.clone_dtoh(&slices[ROUNDS])? == host, "`from_slice` moved the wrong data");
    report("clone_htod", theirs, "from_slice", ours);
    drop(slices);

    let mut back = vec![1; host.len()];
    let theirs = time(&mut || Ok(stream.memcpy_dtoh(&slice, &mut back)?))?;
    back.fill(1);
    let ours = time(&mut || Ok(memlane_cudarc::download(&stream, &slice, &mut back)?))?;
    ensure!(back == host, "`download` moved the wrong data");
    report("memcpy_dtoh", theirs, "download", ours);
    Ok(())
}

#[derive(Clone, Copy)]
struct Times {
    first: Duration,
    best: Duration,
}

fn keep<T>(kept: &mut Vec<T>, value: T) -> Result<()> {
    kept.push(value);
    Ok(())
}

fn report(their_call: &str, theirs: Times, our_call: &str, ours: Times) {
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    println!(
        "{their_call:<12}{:7.1} ms | {our_call:<11}{:7.1} ms (first round {:.1} ms) | {:.1} times as fast",
        ms(theirs.best),
        ms(ours.best),
        ms(ours.first),
        theirs.best.div_duration_f64(ours.best),
    );
}
