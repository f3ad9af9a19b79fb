//! The allocations of a language model as it decodes, whose buffers grow a little at every step.
//!
//! A program decodes a given length once, so every lap starts with an empty pool.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use memlane::{Context, DeviceBuffer};

use super::allocation::{Allocator, TUNED, Tuned};
use crate::bench::{Bench, KIB, MIB};
use crate::peers::DriverPool;
use crate::row::Target::Times;
use crate::row::{OURS, Row, Unit};
use crate::table::size;

const LAYERS: usize = 32;
/// The sizes in KiB of a layer's buffers that do not grow.
const FIXED: [usize; 14] = [8, 8, 2, 2, 8, 2, 4, 6, 8, 8, 28, 28, 28, 28];
/// Those that do, in KiB for each token.
const GROWING: [usize; 4] = [8, 8, 16, 16];
const KEPT: usize = 2;

fn lengths(bench: &Bench) -> RangeInclusive<usize> {
    512..=512 + bench.scaled(4096 - 512)
}

/// A layer's buffers all live until it ends, and a kept one until its successor exists.
fn decode<A: Allocator>(allocator: &A, lengths: RangeInclusive<usize>) -> Result<()> {
    let mut kept: Vec<[Option<A::Block>; 2]> = (0..LAYERS).map(|_| [None, None]).collect();
    let mut passing = Vec::with_capacity(FIXED.len() + GROWING.len());
    for tokens in lengths {
        for layer in &mut kept {
            for kib in FIXED.into_iter().chain(GROWING.map(|each| each * tokens)) {
                passing.push(allocator.allocate(kib * KIB)?);
            }
            for buffer in layer {
                *buffer = Some(allocator.allocate(KEPT * KIB * tokens)?);
            }
            passing.clear();
        }
        allocator.synchronize()?;
    }
    Ok(())
}

/// A context, and the most that it has reserved after any allocation.
struct Watched(Context, AtomicUsize);

impl Allocator for Watched {
    type Block = DeviceBuffer<u8>;

    fn allocate(&self, bytes: usize) -> Result<Self::Block> {
        let buffer = self.0.stream().allocate(bytes)?;
        self.1.fetch_max(self.0.stats().reserved_bytes, Relaxed);
        Ok(buffer)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.0.stream().synchronize()?)
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let peer_reserved = Cell::new(None);
    let mut race = bench.race("decode trace", Unit::Calls);
    race.enter(OURS, |lap| {
        let context = bench.context()?;
        lap.time(1, || decode(context.stream(), lengths(bench)))?;
        Ok(context.trim()?)
    });
    if let Some(cuda) = &bench.cuda {
        race.enter(TUNED, |lap| {
            let pool = DriverPool::new(cuda)?;
            let tuned = Tuned(&pool, cuda.cudarc(false)?.new_stream()?);
            lap.time(1, || decode(&tuned, lengths(bench)))?;
            peer_reserved.set(Some(pool.most_reserved()?));
            tuned.synchronize()
        });
    }
    bench.report(race.run().target(&[Times(5.0, TUNED)]));

    let watched = Watched(bench.context()?, AtomicUsize::new(0));
    decode(&watched, lengths(bench))?;
    let (stats, reserved) = (watched.0.stats(), watched.1.into_inner());
    let bound = stats.peak_bytes + stats.peak_bytes * 15 / 100 + 64 * MIB;
    let mut row = Row::new("decode trace, memory")
        .require(reserved <= bound, format!("reserved {} [{}]", size(reserved), size(bound)))
        .note(format!("peak live {}", size(stats.peak_bytes)))
        .note(format!("{} driver allocations", stats.driver_allocations));
    if let Some(reserved) = peer_reserved.get() {
        row = row.note(format!("{TUNED} reserved {}", size(reserved)));
    }
    bench.report(row);
    Ok(())
}
