//! Allocating and dropping. All rows but one write nothing: `uninit` beside the peers' own such calls.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::thread;

use anyhow::{Result, anyhow};
use cudarc::driver::{CudaSlice, CudaStream};
use memlane::{Context, DeviceBuffer, Stream};
use memlane_core::driver;

use crate::bench::{Bench, KIB, MIB};
use crate::lap::Lap;
use crate::peers::{DriverPool, PoolBlock};
use crate::race::Race;
use crate::row::Target::{Times, Within};
use crate::row::{OURS, Unit};

const THREADS: usize = 8;
pub(super) const TUNED: &str = "tuned pool";

/// One stream of an allocator. Dropping a block frees it.
pub(super) trait Allocator: Sync {
    type Block;
    fn allocate(&self, bytes: usize) -> Result<Self::Block>;
    fn synchronize(&self) -> Result<()>;
}

impl Allocator for Stream {
    type Block = DeviceBuffer<u8>;

    #[inline]
    fn allocate(&self, bytes: usize) -> Result<Self::Block> {
        // SAFETY: the buffer is never read.
        Ok(unsafe { DeviceBuffer::uninit(self, bytes) }?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(Stream::synchronize(self)?)
    }
}

impl Allocator for Arc<CudaStream> {
    type Block = CudaSlice<u8>;

    #[inline]
    fn allocate(&self, bytes: usize) -> Result<Self::Block> {
        // SAFETY: the slice is never read.
        Ok(unsafe { self.alloc(bytes) }?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(CudaStream::synchronize(self)?)
    }
}

/// The driver's pool, called directly. cudarc only owns the stream.
pub(super) struct Tuned<'a>(pub(super) &'a DriverPool, pub(super) Arc<CudaStream>);

impl Allocator for Tuned<'_> {
    type Block = PoolBlock;

    #[inline]
    fn allocate(&self, bytes: usize) -> Result<Self::Block> {
        // SAFETY: no benchmark keeps a block longer than its allocator, which holds the stream.
        unsafe { self.0.allocate(bytes, driver::Stream::from_raw(self.1.cu_stream().cast())) }
    }

    /// It also makes the context current, which a new thread needs before it allocates.
    fn synchronize(&self) -> Result<()> {
        Allocator::synchronize(&self.1)
    }
}

/// What each thread of a row does.
#[derive(Clone, Copy)]
struct Churn {
    bytes: usize,
    calls: usize,
    synchronizes: bool,
    threads: usize,
}

impl Churn {
    fn on(self, allocator: &impl Allocator) -> Result<()> {
        for _ in 0..self.calls {
            drop(black_box(allocator.allocate(self.bytes)?));
            if self.synchronizes {
                allocator.synchronize()?;
            }
        }
        allocator.synchronize()
    }

    /// Times one thread for each allocator, from when all are ready until all are done.
    fn together(self, lap: &mut Lap, allocators: &[impl Allocator]) -> Result<()> {
        let line = Barrier::new(allocators.len() + 1);
        thread::scope(|scope| {
            let spawn = |allocator| {
                let line = &line;
                scope.spawn(move || {
                    let ready = Allocator::synchronize(allocator);
                    line.wait();
                    line.wait();
                    ready.and_then(|()| self.on(allocator))
                })
            };
            let threads: Vec<_> = allocators.iter().map(spawn).collect();
            line.wait();
            lap.time(self.calls, || {
                line.wait();
                threads.into_iter().try_for_each(|t| t.join().map_err(|_| anyhow!("a panic"))?)
            })
        })
    }

    fn enter<'a, A: Allocator + 'a>(
        self,
        race: &mut Race<'a>,
        label: &str,
        stream: impl Fn() -> Result<A>,
    ) -> Result<()> {
        let allocators = (0..self.threads).map(|_| stream()).collect::<Result<Vec<_>>>()?;
        race.enter(label, move |lap| match &allocators[..] {
            [only] => lap.time(self.calls, || self.on(only)),
            all => self.together(lap, all),
        });
        Ok(())
    }

    /// Enters memlane and every peer. The peers make fewer calls, since theirs take longer.
    fn race<'a>(
        self,
        bench: &'a Bench,
        name: &str,
        context: &Context,
        pool: Option<&'a DriverPool>,
    ) -> Result<Race<'a>> {
        let mut race = bench.race(name, Unit::Calls);
        let ours = Self { calls: 8 * self.calls, ..self };
        ours.enter(&mut race, OURS, || Ok(context.create_stream()?))?;
        if let (Some(cuda), Some(pool)) = (&bench.cuda, pool) {
            let (tracked, untracked) = (cuda.cudarc(true)?, cuda.cudarc(false)?);
            self.enter(&mut race, "cudarc", || match self.threads {
                1 => Ok(tracked.default_stream()),
                _ => Ok(tracked.new_stream()?),
            })?;
            self.enter(&mut race, "cudarc untracked", || Ok(untracked.new_stream()?))?;
            self.enter(&mut race, TUNED, || Ok(Tuned(pool, untracked.new_stream()?)))?;
        }
        Ok(race)
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let pool = bench.cuda.as_ref().map(DriverPool::new).transpose()?;
    let pool = pool.as_ref();

    let plain = Churn { bytes: MIB, calls: bench.scaled(8192), synchronizes: false, threads: 1 };
    let row = plain.race(bench, "allocate 1 MiB", &bench.context()?, pool)?.run();
    bench.report(row.target(&[Times(6.0, "cudarc")]));

    let threads = Churn { threads: THREADS, calls: bench.scaled(2048), ..plain };
    let row = threads.race(bench, "allocate 1 MiB, 8 threads", &bench.context()?, pool)?.run();
    bench.report(row.note("time per call on each thread"));

    let (context, waits) =
        (bench.context()?, Churn { bytes: 64 * MIB, calls: 16, synchronizes: true, threads: 1 });
    let row = waits.race(bench, "allocate 64 MiB, synchronize", &context, pool)?.run();
    let later = context.stats().driver_allocations.saturating_sub(1);
    bench.report(row.require(later == 0, format!("{later} driver allocations once warm [0]")));

    zeros(bench)?;
    crowded(bench, "allocate, 100,000 live", false)?;
    crowded(bench, "replace one of 100,000 live", true)
}

/// The safe calls, which also fill. Each buffer, of a random size, replaces a random one of 64.
fn zeros(bench: &Bench) -> Result<()> {
    fn replace<B>(calls: usize, make: impl Fn(usize) -> Result<B>) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(3);
        let mut live: [Option<B>; 64] = std::array::from_fn(|_| None);
        for _ in 0..calls {
            live[random.usize(..64)] = Some(make(random.usize(KIB..=MIB))?);
        }
        Ok(())
    }
    let (calls, context) = (bench.scaled(4096), bench.context()?);
    let mut race = bench.race("zeros, 1 KiB to 1 MiB", Unit::Calls);
    race.enter(OURS, move |lap| {
        lap.time(calls, || {
            replace(calls, |bytes| Ok(DeviceBuffer::<u8>::try_zeros(&context, bytes)?))?;
            Ok(context.stream().synchronize()?)
        })
    });
    if let Some(cuda) = &bench.cuda {
        for (label, tracked) in [("cudarc", true), ("cudarc untracked", false)] {
            let stream = cuda.cudarc(tracked)?.new_stream()?;
            race.enter(label, move |lap| {
                lap.time(calls, || {
                    replace(calls, |bytes| Ok(stream.alloc_zeros::<u8>(bytes)?))?;
                    Allocator::synchronize(&stream)
                })
            });
        }
    }
    bench.report(race.run());
    Ok(())
}

/// Allocates among many live buffers, and as many holes. With `replaces`, each new buffer takes the
/// place of a random old one, whose drop then misses the host's caches.
fn crowded(bench: &Bench, name: &str, replaces: bool) -> Result<()> {
    let calls = bench.scaled(65_536);
    let mut race = bench.race(name, Unit::Calls);
    for (label, count) in [(OURS, 100_000), ("10,000 live", 10_000)] {
        let (stream, count) = (bench.context()?.stream().clone(), bench.scaled(count));
        let mut random = fastrand::Rng::with_seed(2);
        let size = |random: &mut fastrand::Rng| random.usize(1..=8 * KIB);
        let twice = (0..2 * count).map(|_| stream.allocate(size(&mut random)));
        let mut live = twice.collect::<Result<Vec<_>>>()?;
        random.shuffle(&mut live);
        live.truncate(count);
        race.enter(label, move |lap| {
            lap.time(calls, || {
                for _ in 0..calls {
                    let mut buffer = black_box(stream.allocate(size(&mut random))?);
                    if replaces {
                        std::mem::swap(&mut buffer, &mut live[random.usize(..count)]);
                    }
                }
                Ok(())
            })
        });
    }
    let targets: &[_] = if replaces { &[] } else { &[Within(100.0, "10,000 live")] };
    bench.report(race.run().target(targets));
    Ok(())
}
