//! Offloading and restoring a KV cache, whose every block has a fragment in each layer's buffer.

use std::cell::{Cell, RefCell};

use anyhow::Result;
use memlane::{Context, DeviceBuffer, Grid, Kernel, PageLockedMemory, Stream};

use super::blocks::{check, random_pairs};
use crate::bench::{Bench, KIB, MIB};
use crate::lap::Lap;
use crate::peers::Direction;
use crate::row::Target::Percent;
use crate::row::{OURS, Unit};
use crate::{data, kernels};

const FRAGMENT: usize = 32 * KIB;
/// The blocks that one job moves, of the `HELD` on each side.
const MOVED: usize = 256;
const HELD: usize = 512;
const LAYER: usize = HELD * FRAGMENT;

struct Cache {
    stream: Stream,
    on_host: Vec<PageLockedMemory<u8>>,
    on_device: Vec<DeviceBuffer<u8>>,
    random: fastrand::Rng,
}

impl Cache {
    fn new(bench: &Bench, context: &Context) -> Result<Self> {
        let stream = context.stream().clone();
        let (mut on_host, mut on_device) = (Vec::new(), Vec::new());
        for _ in 0..bench.scaled(160) {
            let mut layer = PageLockedMemory::<u8>::try_zeros(context, LAYER)?;
            for part in layer.chunks_mut(4 * MIB) {
                data::copy(&bench.data()[bench.next_range(part.len())], part);
            }
            on_host.push(layer);
            on_device.push(DeviceBuffer::try_zeros(context, LAYER)?);
        }
        // Neighbouring layers differ, so the two sides begin with different bytes.
        for (source, target) in on_host.iter().cycle().skip(1).zip(&mut on_device) {
            stream.copy(source, target)?;
        }
        stream.synchronize()?;
        Ok(Self { stream, on_host, on_device, random: fastrand::Rng::with_seed(6) })
    }

    fn bytes(&self) -> usize {
        self.on_host.len() * MOVED * FRAGMENT
    }

    fn enqueue(&mut self, direction: Direction, pairs: &[(usize, usize)]) -> Result<()> {
        let Self { stream, on_host, on_device, .. } = self;
        Ok(match direction {
            Direction::Up => {
                stream.copy_blocks_batch(on_host.iter().zip(on_device), FRAGMENT, pairs)
            }
            Direction::Down => {
                stream.copy_blocks_batch(on_device.iter().zip(on_host), FRAGMENT, pairs)
            }
        }?)
    }

    fn lap(&mut self, lap: &mut Lap, direction: Direction) -> Result<()> {
        let pairs = random_pairs(&mut self.random, HELD, MOVED);
        lap.time(self.bytes(), || {
            self.enqueue(direction, &pairs)?;
            Ok(self.stream.synchronize()?)
        })?;
        let mut found = vec![0; LAYER];
        for (host, device) in self.on_host.iter().zip(&self.on_device).filter(|_| lap.checks) {
            self.stream.download(device, &mut found)?;
            match direction {
                Direction::Up => check(host, &found, FRAGMENT, &pairs),
                Direction::Down => check(&found, host, FRAGMENT, &pairs),
            }?;
        }
        Ok(())
    }
}

/// Kernels that keep the whole device busy for some milliseconds, on a stream of their own.
struct Neighbour {
    stream: Stream,
    kernel: Kernel,
    input: DeviceBuffer<u32>,
    output: DeviceBuffer<u32>,
}

impl Neighbour {
    fn new(bench: &Bench, context: &Context) -> Result<Self> {
        let stream = context.create_stream()?;
        let values = bytemuck::cast_slice(&bench.data()[..bench.scaled(256 * MIB)]);
        let input = DeviceBuffer::from_slice(&stream, values)?;
        let output = DeviceBuffer::try_zeros(&stream, values.len())?;
        stream.synchronize()?;
        Ok(Self { kernel: kernels::scramble(context)?, stream, input, output })
    }

    fn lap(&mut self, lap: &mut Lap, launches: usize, rounds: u32) -> Result<()> {
        let count = self.input.len();
        lap.time(launches, || {
            for _ in 0..launches {
                let arguments = (&self.input, &mut self.output, count as u32, rounds);
                // SAFETY: both buffers have `count` values.
                unsafe { self.stream.launch(&self.kernel, Grid::linear(count), arguments) }?;
            }
            Ok(self.stream.synchronize()?)
        })
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let context = bench.context()?;
    let cache = RefCell::new(Cache::new(bench, &context)?);
    let layers = cache.borrow().on_host.len();
    for (direction, word) in [(Direction::Up, "up"), (Direction::Down, "down")] {
        let mut race = bench.race(format!("KV {MOVED} x {layers} x 32 KiB {word}"), Unit::Bytes);
        race.enter(OURS, |lap| cache.borrow_mut().lap(lap, direction));
        if let Some(cuda) = &bench.cuda {
            race.enter("pinned", cuda.limit(direction, bench.scaled(512 * MIB), 1)?);
        }
        bench.report(race.run().target(&[Percent(85.0, "pinned")]));
    }

    let neighbour = RefCell::new(Neighbour::new(bench, &context)?);
    for (sort, launches, rounds) in [("memory", 32, 1), ("arithmetic", 3, 200)] {
        let (launches, rounds) = (bench.scaled(launches), bench.scaled(rounds) as u32);
        let outlasted = Cell::new(false);
        let mut race = bench.race(format!("kernel bound by {sort}"), Unit::Calls).at_most(5);
        race.enter("alone", |lap| neighbour.borrow_mut().lap(lap, launches, rounds));
        for (label, direction) in [("KV up", Direction::Up), ("KV down", Direction::Down)] {
            let (cache, neighbour, outlasted) = (&cache, &neighbour, &outlasted);
            race.enter(label, move |lap| {
                let mut cache = cache.borrow_mut();
                let pairs = random_pairs(&mut cache.random, HELD, MOVED);
                // Two jobs should last several times as long as the kernels.
                (0..2).try_for_each(|_| cache.enqueue(direction, &pairs))?;
                let copied = cache.stream.record()?;
                neighbour.borrow_mut().lap(lap, launches, rounds)?;
                outlasted.set(outlasted.get() || copied.is_complete()?);
                Ok(copied.synchronize()?)
            });
        }
        let mut row = race.run();
        for label in ["KV up", "KV down"] {
            if let (Some(alone), Some(beside)) = (row.best("alone"), row.best(label)) {
                let slower = 100.0 * (beside.median / alone.median - 1.0);
                row = row.note(format!("{slower:+.1}% beside {label}"));
            }
        }
        if outlasted.get() {
            row = row.note("at least: the copies ended first");
        }
        bench.report(row);
    }
    Ok(())
}
