//! The load that a server waits for when it starts: the first in its process, from the page cache.
//!
//! Every lap is a new process, so it pays for reading the headers, starting threads, pinning slots
//! and getting memory from the driver.

mod child;
mod models;

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rayon::prelude::*;

use crate::bench::{Bench, GIB};
use crate::lap::Lap;
use crate::peers::Direction;
use crate::row::Target::Percent;
use crate::row::{OURS, Row, Unit};
use child::{Part, Task, Timing};
use models::Model;

pub(crate) use child::run_if_asked;

/// A context takes far longer to start than a load does.
const MAX_LAPS: usize = 3;
const SETTLING: Duration = Duration::from_millis(300);

/// One contender, which keeps the timing of its last lap.
struct Load {
    task: Task,
    last: Cell<Timing>,
}

impl Load {
    fn new(bench: &Bench, path: &Path, part: Part) -> Self {
        let (device, path) = (bench.device.to_string(), path.to_owned());
        let (threads, limit) = (bench.staging.threads, bench.staging.limit);
        let task = Task { device, path, part, threads, limit, checks: false };
        Self { task, last: Cell::default() }
    }

    fn lap(&self, lap: &mut Lap) -> Result<()> {
        let timing = Task { checks: lap.checks, ..self.task.clone() }.run_in_new_process()?;
        lap.record(timing.bytes, timing.wall, timing.cpu);
        self.last.set(timing);
        Ok(())
    }

    fn note(&self) -> String {
        let Timing { opened, first_batch, wall, .. } = self.last.get();
        let [opened, first_batch, wall] = [opened, first_batch, wall].map(|seconds| 1e3 * seconds);
        format!("open at {opened:.0} ms, first batch at {first_batch:.0}, done at {wall:.0}")
    }
}

pub(super) fn run(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir_in(&bench.folder)?;
    let models = [Model::experts, Model::for_ranks, Model::small, Model::quantized]
        .map(|plan| plan(bench, folder.path()));
    let data = bench.data();
    models.par_iter().try_for_each(|model| model.write(data))?;
    let [experts, for_ranks, small, quantized] = &models;

    let name = format!("{} in {} tensors", experts.size(), experts.tensors());
    bench.report(beside_pcie(bench, name, &Load::new(bench, experts.path(), Part::All), 65.0)?);
    let name = format!("1 rank of 4, of {}", for_ranks.size());
    let rank = Load::new(bench, for_ranks.path(), Part::Rank { rank: 1, ranks: 4 });
    bench.report(beside_pcie(bench, name, &rank, 40.0)?);

    let plain = Load::new(bench, small.path(), Part::All);
    for (name, model, part) in [("bf16 as f16", small, Part::AsF16), ("GGUF", quantized, Part::All)]
    {
        let ours = Load::new(bench, model.path(), part);
        let mut race =
            bench.race(format!("{name}, {}", model.size()), Unit::Bytes).at_most(MAX_LAPS);
        race.enter(OURS, |lap| ours.lap(lap));
        race.enter("plain safetensors", |lap| plain.lap(lap));
        let row = race.run().target(&[Percent(80.0, "plain")]);
        bench.report(row.note(ours.note()).note(format!("plain: {}", plain.note())));
    }
    Ok(())
}

fn beside_pcie(bench: &Bench, name: String, load: &Load, percent: f64) -> Result<Row> {
    // Just after a process with gigabytes on the card has ended, the link is a fifth slower.
    let mut race = bench.race(name, Unit::Bytes).at_most(MAX_LAPS).lone(SETTLING, 1.0);
    race.enter(OURS, |lap| load.lap(lap));
    if let Some(cuda) = &bench.cuda {
        race.enter("pinned", cuda.limit(Direction::Up, bench.scaled(GIB), 1)?);
    }
    Ok(race.run().target(&[Percent(percent, "pinned")]).note(load.note()))
}
