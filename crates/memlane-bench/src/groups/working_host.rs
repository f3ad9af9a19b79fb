//! Transfers as a server makes them: one at a time with pauses between, and beside other work.

#![forbid(unsafe_code)]

use std::iter;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;

use super::slices::{self, Cudarc, Ours, Route};
use crate::bench::{Bench, GIB, KIB, MIB};
use crate::host;
use crate::load::Load;
use crate::peers::Direction::{self, Down, Up};
use crate::race::Race;
use crate::row::Target::{Tail, Times, WithinMicros};
use crate::row::{OURS, Row, Unit};

/// Long enough for helpers to fall asleep, and for caches to cool.
pub(super) const PAUSE: Duration = Duration::from_millis(3);
/// The speed beside cudarc's that no transfer should fall below, and the same for the 95th percentile.
const FLOOR: (f64, f64) = (0.75, 0.5);
/// With fewer cores than this, it is they that bound a long transfer, and only the floor applies.
const ENOUGH_CORES: usize = 12;

/// Short calls get more laps, since their tail matters and they cost little.
fn lone_race<'a>(bench: &'a Bench, prefix: &str, copy: (Direction, usize)) -> Race<'a> {
    let (unit, sixths) = match copy.1 {
        bytes if bytes >= bench.scaled(GIB) => (Unit::Bytes, 3),
        bytes if bytes >= bench.scaled(64 * MIB) => (Unit::Calls, 12),
        // Their times spread widely, and are judged to within a few microseconds.
        ..MIB => (Unit::Calls, 128),
        _ => (Unit::Calls, 32),
    };
    bench.race(format!("{prefix} {}", slices::name(copy)), unit).lone(PAUSE, sixths as f64 / 6.0)
}

fn measure(bench: &Bench, prefix: &str, copy: (Direction, usize)) -> Result<Row> {
    let mut race = lone_race(bench, prefix, copy);
    slices::enter(bench, &mut race, OURS, copy, Ours::new(&bench.context()?, copy.1)?)?;
    if let Some(cuda) = &bench.cuda {
        let route = Cudarc::new(cuda.cudarc(false)?.new_stream()?, copy.1)?;
        slices::enter(bench, &mut race, "cudarc", copy, route)?;
    } else if bench.with_peers {
        // Like a driver's own staging, this has no helper to wait for.
        let alone = bench.context()?;
        alone.set_staging_threads(1);
        slices::enter(bench, &mut race, "one thread", copy, Ours::new(&alone, copy.1)?)?;
    }
    Ok(race.run())
}

fn judge(row: Row, (median, tail): (f64, f64)) -> Row {
    let (median, tail) = if host::cores() >= ENOUGH_CORES { (median, tail) } else { FLOOR };
    row.target(&[Times(median, "cudarc")]).target(&[Tail(tail, "cudarc")])
}

pub(super) fn lone(bench: &Bench) -> Result<()> {
    for direction in [Up, Down] {
        for bytes in [16 * KIB, 64 * KIB, 256 * KIB] {
            let row = measure(bench, "lone", (direction, bytes))?;
            bench.report(row.target(&[Times(0.9, "cudarc"), WithinMicros(3.0, "cudarc")]));
        }
        for bytes in [MIB, 8 * MIB] {
            let copy = (direction, bytes.min(bench.scaled(128 * MIB)));
            bench.report(judge(measure(bench, "lone", copy)?, FLOOR));
        }
    }
    Ok(())
}

pub(super) fn busy(bench: &Bench) -> Result<()> {
    let _ = (bench.data(), bench.scratch());
    let load = Load::start(host::cores())?;
    for (bytes, goal) in [
        (MIB.min(bench.scaled(16 * MIB)), FLOOR),
        (bench.scaled(8 * MIB).max(MIB), FLOOR),
        (bench.scaled(64 * MIB).max(4 * MIB), (1.3, 0.8)),
        (bench.scaled(GIB), (4.0, FLOOR.1)),
    ] {
        for direction in [Up, Down] {
            bench.report(judge(measure(bench, "busy", (direction, bytes))?, goal));
        }
    }
    drop(load);
    let _load = Load::start(host::cores() / 2)?;
    for (direction, goal) in [(Up, 5.0), (Down, 3.5)] {
        let row = measure(bench, "half busy", (direction, bench.scaled(GIB)))?;
        bench.report(judge(row, (goal, FLOOR.1)));
    }
    Ok(())
}

/// Several routes that each move a part of the slice, at once and each on its own thread.
struct Together<R> {
    routes: Vec<R>,
    threads: rayon::ThreadPool,
}

impl<R: Route + Send> Together<R> {
    const STREAMS: usize = 4;

    fn new(route: impl FnMut() -> Result<R>) -> Result<Self> {
        let routes = iter::repeat_with(route).take(Self::STREAMS).collect::<Result<_>>()?;
        let threads = rayon::ThreadPoolBuilder::new().num_threads(Self::STREAMS).build()?;
        Ok(Self { routes, threads })
    }

    fn each<P: Send>(
        &mut self,
        parts: impl Iterator<Item = P>,
        copy: impl Fn(&mut R, P) -> Result<()> + Sync,
    ) -> Result<()> {
        let work: Vec<_> =
            self.routes.iter_mut().zip(parts).map(|work| Mutex::new(Some(work))).collect();
        let outcomes = self.threads.broadcast(|thread| {
            let work = work[thread.index()].lock().ok().and_then(|mut work| work.take());
            work.map_or(Ok(()), |(route, part)| copy(route, part))
        });
        outcomes.into_iter().collect()
    }
}

impl<R: Route + Send> Route for Together<R> {
    fn upload(&mut self, source: &[u8]) -> Result<()> {
        self.each(source.chunks(source.len() / Self::STREAMS), R::upload)
    }

    fn download(&mut self, target: &mut [u8]) -> Result<()> {
        self.each(target.chunks_mut(target.len() / Self::STREAMS), R::download)
    }
}

pub(super) fn streams(bench: &Bench) -> Result<()> {
    let _ = (bench.data(), bench.scratch());
    for (prefix, spinning) in [("4 streams", 0), ("4 busy", host::cores())] {
        let _load = Load::start(spinning)?;
        for each in [MIB.min(bench.scaled(16 * MIB)), bench.scaled(64 * MIB)] {
            for direction in [Up, Down] {
                let (context, copy) =
                    (bench.context()?, (direction, Together::<Ours>::STREAMS * each));
                let mut race = lone_race(bench, prefix, copy);
                let ours = Together::new(|| Ours::on(context.create_stream()?, each))?;
                slices::enter(bench, &mut race, OURS, copy, ours)?;
                if let Some(cuda) = &bench.cuda {
                    let cudarc = cuda.cudarc(false)?;
                    let theirs = Together::new(|| Cudarc::new(cudarc.new_stream()?, each))?;
                    slices::enter(bench, &mut race, "cudarc", copy, theirs)?;
                }
                bench.report(judge(race.run(), FLOOR));
            }
        }
    }
    Ok(())
}
