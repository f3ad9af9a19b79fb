//! Copying thousands of small blocks, picked at random from memory far larger than any cache.
//!
//! Our time includes checking the pairs and making the table of addresses. The peers are given theirs.

use anyhow::{Result, ensure};
use memlane::{Context, DeviceBuffer, PageLockedMemory, Source, Target};
use memlane_core::driver::DevicePtr;
use rayon::prelude::*;

use crate::bench::{Bench, KIB, MIB};
use crate::data;
use crate::peers::{Cuda, Direction};
use crate::race::Race;
use crate::row::Target::{Percent, Times};
use crate::row::{OURS, Unit};
use crate::table::size;

/// `count` pairs among `blocks`, with no source or target named twice.
pub(super) fn random_pairs(
    random: &mut fastrand::Rng,
    blocks: usize,
    count: usize,
) -> Vec<(usize, usize)> {
    let mut pick = || {
        let mut picked = random.choose_multiple(0..blocks, count);
        random.shuffle(&mut picked);
        picked
    };
    pick().into_iter().zip(pick()).collect()
}

pub(super) fn check(
    source: &[u8],
    target: &[u8],
    block: usize,
    pairs: &[(usize, usize)],
) -> Result<()> {
    let wrong = |&&(from, to): &&(usize, usize)| {
        source[from * block..][..block] != target[to * block..][..block]
    };
    let wrong = pairs.par_iter().filter(wrong).count();
    ensure!(wrong == 0, "{wrong} of {} blocks are wrong", pairs.len());
    Ok(())
}

#[derive(Clone, Copy)]
struct Case<'a> {
    bench: &'a Bench,
    /// `None` stays on the device.
    direction: Option<Direction>,
    block: usize,
    count: usize,
    /// What the source holds.
    data: &'a [u8],
}

impl<'a> Case<'a> {
    fn pairs(self, random: &mut fastrand::Rng) -> Vec<(usize, usize)> {
        random_pairs(random, self.data.len() / self.block, self.count)
    }

    fn enter_ours(self, race: &mut Race<'a>) -> Result<()> {
        let (context, bytes) = (self.bench.context()?, self.data.len());
        let filled = || DeviceBuffer::from_slice(&context, self.data);
        let empty = || DeviceBuffer::<u8>::try_zeros(&context, bytes);
        let pinned = || PageLockedMemory::<u8>::try_zeros(&context, bytes);
        match self.direction {
            Some(Direction::Up) => {
                let mut source = pinned()?;
                data::copy(self.data, &mut source);
                self.enter_between(race, context.clone(), source, empty()?)
            }
            Some(Direction::Down) => {
                self.enter_between(race, context.clone(), filled()?, pinned()?)
            }
            None => self.enter_between(race, context.clone(), filled()?, empty()?),
        }
    }

    fn enter_between(
        self,
        race: &mut Race<'a>,
        context: Context,
        source: impl Source<u8> + 'a,
        mut target: impl Target<u8> + 'a,
    ) -> Result<()> {
        context.stream().synchronize()?;
        let mut random = fastrand::Rng::with_seed(3);
        race.enter(OURS, move |lap| {
            let (stream, pairs) = (context.stream(), self.pairs(&mut random));
            lap.time(self.count * self.block, || {
                stream.copy_blocks(&source, &mut target, self.block, &pairs)?;
                Ok(stream.synchronize()?)
            })?;
            if lap.checks {
                let found = &mut self.bench.scratch()[..self.data.len()];
                stream.download(&target, found)?;
                check(self.data, found, self.block, &pairs)?;
            }
            Ok(())
        });
        Ok(())
    }

    /// Enters one driver call for each block, or with `batched` one for all.
    fn enter_driver(self, race: &mut Race<'a>, cuda: &'a Cuda, batched: bool) -> Result<()> {
        let (source, target) = (cuda.block(self.data)?, cuda.empty_block(self.data.len())?);
        data::copy(self.data, &mut cuda.pinned()?[..self.data.len()]);
        let mut random = fastrand::Rng::with_seed(4 + u64::from(batched));
        race.enter(if batched { "batch" } else { "loop" }, move |lap| {
            let (mut pinned, pairs) = (cuda.pinned()?, self.pairs(&mut random));
            let host = pinned.as_mut_ptr() as DevicePtr;
            let (from, to) = match self.direction {
                Some(Direction::Up) => (host, target.address()),
                Some(Direction::Down) => (source.address(), host),
                None => (source.address(), target.address()),
            };
            let at = |start, index| start + (index * self.block) as DevicePtr;
            let (sources, targets): (Vec<_>, Vec<_>) =
                pairs.iter().map(|pair| (at(from, pair.0), at(to, pair.1))).unzip();
            let (Cuda { driver, stream, .. }, sizes) = (cuda, vec![self.block; self.count]);
            // SAFETY: every block lies within memory that is held until the copies have ended.
            lap.time(self.count * self.block, || unsafe {
                if batched {
                    driver.copy_batch_async(&targets, &sources, &sizes, *stream)?;
                } else {
                    for (&target, &source) in targets.iter().zip(&sources) {
                        driver.copy_async(target, source, self.block, *stream)?;
                    }
                }
                cuda.synchronize()
            })?;
            match self.direction {
                _ if !lap.checks => Ok(()),
                Some(Direction::Down) => check(self.data, &pinned, self.block, &pairs),
                _ => {
                    let found = &mut self.bench.scratch()[..self.data.len()];
                    target.read(found)?;
                    check(self.data, found, self.block, &pairs)
                }
            }
        });
        Ok(())
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (up, down) = (Some(Direction::Up), Some(Direction::Down));
    for (direction, word, block, target) in [
        (up, "up", 4 * KIB, Percent(70.0, "pinned")),
        (down, "down", 4 * KIB, Percent(70.0, "pinned")),
        (up, "up", 32 * KIB, Percent(85.0, "pinned")),
        (down, "down", 32 * KIB, Percent(85.0, "pinned")),
        (None, "device", 4 * KIB, Times(100.0, "batch")),
    ] {
        let (count, data) = (bench.scaled(4096), &bench.data()[..bench.scaled(512 * MIB)]);
        let case = Case { bench, direction, block, count, data };
        let mut race = bench.race(format!("blocks {count} x {} {word}", size(block)), Unit::Bytes);
        case.enter_ours(&mut race)?;
        if let Some(cuda) = &bench.cuda {
            case.enter_driver(&mut race, cuda, false)?;
            case.enter_driver(&mut race, cuda, true)?;
            if let Some(direction) = direction {
                race.enter("pinned", cuda.limit(direction, data.len() / 2, 1)?);
            }
        }
        bench.report(race.run().target(&[target]));
    }
    Ok(())
}
