//! A group's sleep and wake, beside torch_memory_saver's pause and resume.
//!
//! Each step depends on the one before it, so this is no [race](crate::race). The contenders go through
//! the same cycles, taking turns at each step: first with the host's copy freed, then with it kept.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use memlane::offload::Group;
use memlane::{BackendKind, Context, DeviceBuffer};

use super::weights::Weights;
use super::{check, repeated, scaled, skip};
use crate::bench::{Bench, MIB};
use crate::lap::Lap;
use crate::peers::{Cuda, Direction, Python};
use crate::row::Target::Times;
use crate::row::{Figure, OURS, Row, Sample, Unit};
use crate::table::size;

const TENSORS: usize = 256;
/// The most cycles after which the copy is freed. Each costs the peer many seconds.
const FREED: usize = 2;
const KEPT: usize = 5;
const PEER: &str = "torch_memory_saver";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    FirstSleep,
    Wake,
    SleepAgain,
    WakeAndKeep,
}

/// Each contender's laps of each step, or why it dropped out.
#[derive(Default)]
struct Laps {
    samples: BTreeMap<(Step, &'static str), Vec<Sample>>,
    failures: BTreeMap<&'static str, String>,
}

impl Laps {
    fn take(
        &mut self,
        step: Step,
        label: &'static str,
        turn: &mut dyn FnMut(&mut Lap) -> Result<()>,
    ) {
        if self.failures.contains_key(label) {
            return;
        }
        let samples = self.samples.entry((step, label)).or_default();
        let mut lap = Lap { checks: samples.is_empty(), pause: None, sample: None, seconds: 0.0 };
        match turn(&mut lap) {
            Ok(()) => samples.extend(lap.sample),
            Err(error) => _ = self.failures.insert(label, format!("{label}: {error:#}")),
        }
    }

    fn row(&self, step: Step, name: String) -> Row {
        let taken =
            self.samples.iter().filter(|((of, _), samples)| *of == step && !samples.is_empty());
        let figures = taken
            .map(|((_, label), samples)| Figure::new((*label).to_owned(), Unit::Bytes, samples));
        self.failures
            .values()
            .cloned()
            .fold(figures.fold(Row::new(name), Row::figure), Row::failure)
    }
}

pub(in crate::groups) fn run(bench: &Bench) -> Result<()> {
    if bench.device.backend() == BackendKind::OpenCl {
        return Ok(());
    }
    let (context, weights, each) =
        (bench.context()?, Weights::new(bench)?, scaled(bench, 32 * MIB));
    let (bytes, file) = (TENSORS * each, bench.folder.join("weights.bin"));
    let start_peer = |_| {
        fs::write(&file, &weights.bf16)?;
        Python::memory_saver(bench.device.index(), &file, [TENSORS, each, skip(1)])
    };
    let peer = bench.cuda.as_ref().map(start_peer).transpose()?;
    let link = |cuda| Cuda::limit(cuda, Direction::Up, bytes / 8, 1);
    let mut link = bench.cuda.as_ref().map(link).transpose()?;

    let (group, sample) =
        (Group::new(&context)?, DeviceBuffer::from_slice(&context, &weights.bf16)?);
    let tensors = (0..TENSORS).map(|tensor| repeated(group.as_ref(), &sample, skip(tensor), each));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    group.as_ref().synchronize()?;
    peer.iter().for_each(Python::wait_until_ready);

    let ours = |step, lap: &mut Lap| -> Result<()> {
        if matches!(step, Step::FirstSleep | Step::SleepAgain) {
            lap.time(bytes, || Ok(group.sleep()?))?;
            ensure!(context.stats().live_bytes == sample.len(), "the group still has memory");
            return Ok(());
        }
        group.set_keep_host_copy(step == Step::WakeAndKeep);
        lap.time(bytes, || Ok(group.wake()?))?;
        for (index, tensor) in tensors.iter().enumerate().filter(|_| lap.checks) {
            check(bench, context.stream(), tensor.view(..), &weights.bf16, skip(index))?;
        }
        // The freeing in the background must not fall on another's lap, nor leave memory for our next.
        Ok(context.trim()?)
    };
    let freed = [Step::FirstSleep, Step::Wake].repeat(bench.laps().min(FREED));
    let kept = [Step::SleepAgain, Step::WakeAndKeep].repeat(bench.laps().min(KEPT) + 1);
    let mut laps = Laps::default();
    for step in [freed, vec![Step::FirstSleep, Step::WakeAndKeep], kept].concat() {
        bench.cuda.as_ref().map_or(Ok(()), |cuda| cuda.make_current(false))?;
        laps.take(step, OURS, &mut |lap| ours(step, lap));
        bench.cuda.as_ref().map_or(Ok(()), |cuda| cuda.make_current(true))?;
        if let Some((peer, link)) = peer.as_ref().zip(link.as_mut()) {
            let request = match step {
                Step::FirstSleep | Step::SleepAgain => "pause",
                Step::Wake => "resume",
                Step::WakeAndKeep => "resume and keep",
            };
            laps.take(step, PEER, &mut |lap| peer.lap(lap, request, bytes));
            laps.take(step, "pinned", link);
        }
    }

    for (step, name, target) in [
        (Step::FirstSleep, "first sleep", Times(8.0, PEER)),
        (Step::Wake, "wake", Times(1.25, "pinned")),
        (Step::WakeAndKeep, "wake, copy kept", Times(1.25, "pinned")),
        (Step::SleepAgain, "sleep again", Times(5.0, "pinned")),
    ] {
        bench.report(laps.row(step, format!("{name} {}", size(bytes))).target(&[target]));
    }
    if bench.device.is_gpu() {
        group.set_keep_host_copy(false);
        context.trim()?;
        let idle = slowest_launch(&context, &|| {
            thread::sleep(Duration::from_millis(200));
            Ok(())
        })?;
        let pinning = slowest_launch(&context, &|| group.sleep())?;
        group.wake()?;
        let unpinning = slowest_launch(&context, &|| context.trim())?;
        let note = format!(
            "{pinning:.1?} while it pins, {unpinning:.1?} while it unpins, else {idle:.1?}"
        );
        bench.report(Row::new("slowest launch beside it").note(note));
    }
    Ok(())
}

/// The longest that another thread takes to start a small fill, while `work` runs.
fn slowest_launch(context: &Context, work: &dyn Fn() -> memlane::Result<()>) -> Result<Duration> {
    let (stream, ended) = (context.create_stream()?, AtomicBool::new(false));
    let mut buffer = DeviceBuffer::<u32>::try_zeros(&stream, 256)?;
    thread::scope(|scope| {
        let launcher = scope.spawn(|| -> Result<Duration> {
            let mut slowest = Duration::ZERO;
            while !ended.load(Relaxed) {
                let start = Instant::now();
                stream.fill(&mut buffer, 1)?;
                slowest = slowest.max(start.elapsed());
                thread::sleep(Duration::from_micros(100));
            }
            Ok(slowest)
        });
        let outcome = work();
        ended.store(true, Relaxed);
        outcome?;
        launcher.join().expect("the launching thread does not panic")
    })
}
