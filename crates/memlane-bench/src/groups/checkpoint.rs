//! Loading a model's weights from safetensors files.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use memlane::safetensors::Checkpoint;
use memlane::{Context, FileLoader};
use rayon::prelude::*;
use serde_json::{Map, Value, json};

use crate::bench::{Bench, GIB, MIB};
use crate::lap::Lap;
use crate::peers::{self, Direction, Python};
use crate::row::Target::{Percent, Times};
use crate::row::{OURS, Unit};
use crate::table::size;
use crate::{data, host};

const HIDDEN: usize = 2048;
const LAYERS: usize = 22;
/// A layer's tensors, as rows of `HIDDEN` values: attention, feed-forward and two norms.
const LAYER: [usize; 9] = [2048, 256, 256, 2048, 5632, 5632, 5632, 1, 1];
const VOCABULARY: usize = 32_000;

/// One file: 201 tensors and 2.2 GB, shaped like a language model of 1.1 billion weights.
pub(super) struct Shard {
    pub(super) path: PathBuf,
    /// Each tensor's name, and the part of the random data that it holds.
    pub(super) tensors: Vec<(String, Range<usize>)>,
}

impl Shard {
    pub(super) fn plan(bench: &Bench, folder: &Path, number: usize) -> Self {
        let rows = [VOCABULARY].into_iter().chain(LAYER.repeat(LAYERS)).chain([1, VOCABULARY]);
        let tensor = |(index, rows)| {
            (
                format!("{number}.{index:03}.weight"),
                bench.next_range(bench.scaled(rows) * HIDDEN * 2),
            )
        };
        let path = folder.join(format!("model-{number}.safetensors"));
        Self { path, tensors: rows.enumerate().map(tensor).collect() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.tensors.iter().map(|(_, range)| range.len()).sum()
    }

    pub(super) fn write(&self, data: &[u8]) -> Result<File> {
        let (mut header, mut end) = (Map::new(), 0);
        for (name, range) in &self.tensors {
            let (shape, offsets) = ([range.len() / HIDDEN / 2, HIDDEN], [end, end + range.len()]);
            header.insert(
                name.clone(),
                json!({"dtype": "BF16", "shape": shape, "data_offsets": offsets}),
            );
            end += range.len();
        }
        let mut header = serde_json::to_vec(&header)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        let mut file = File::create(&self.path)?;
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        self.tensors.iter().try_for_each(|(_, range)| file.write_all(&data[range.clone()]))?;
        Ok(file)
    }
}

/// Loads of the `shards` that `path` names, on a context of their own.
struct Load<'a> {
    bench: &'a Bench,
    context: Context,
    path: &'a Path,
    shards: &'a [Shard],
    direct: bool,
    /// The most that the process has grown by in one load, where the system tells.
    growth: Cell<Option<usize>>,
}

impl<'a> Load<'a> {
    fn new(bench: &'a Bench, path: &'a Path, shards: &'a [Shard]) -> Result<Self> {
        let context = bench.context()?;
        Ok(Self { bench, context, path, shards, direct: false, growth: Cell::new(None) })
    }

    fn lap(&self, lap: &mut Lap) -> Result<()> {
        let (stream, watch) = (self.context.stream(), host::MemoryWatch::start());
        let tensors = lap.time(self.shards.iter().map(Shard::bytes).sum(), || {
            let checkpoint = Checkpoint::open(self.path)?;
            let tensors =
                FileLoader::new(stream).direct_io(self.direct).load_checkpoint(&checkpoint)?;
            stream.synchronize()?;
            Ok(tensors)
        })?;
        self.growth.set(self.growth.get().max(watch.and_then(|watch| watch.growth())));

        let expected = self.shards.iter().flat_map(|shard| &shard.tensors);
        ensure!(tensors.len() == expected.clone().count(), "{} tensors came", tensors.len());
        for (name, range) in expected.filter(|_| lap.checks) {
            let found = &mut self.bench.scratch()[..range.len()];
            stream.download(tensors.get(name)?.as_bytes(), found)?;
            data::compare(found, &self.bench.data()[range.clone()])
                .with_context(|| name.clone())?;
        }
        // The next load gets the same memory.
        for tensor in tensors {
            stream.fill(&mut tensor.into_bytes(), 0)?;
        }
        Ok(stream.synchronize()?)
    }
}

pub(super) fn name(what: &str, bytes: usize) -> String {
    match bytes as f64 / 1e9 {
        gigabytes @ 1.0.. => format!("{what} {gigabytes:.1} GB"),
        _ => format!("{what} {}", size(bytes)),
    }
}

pub(super) fn python(bench: &Bench, shard: &Shard) -> Result<Option<Python>> {
    bench.cuda.as_ref().map(|_| Python::start(bench.device.index(), &shard.path)).transpose()
}

pub(super) fn cached(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir_in(&bench.folder)?;
    let shards @ [shard] = &[Shard::plan(bench, folder.path(), 0)];
    let python = python(bench, shard)?;
    shard.write(bench.data())?;

    let load = Load::new(bench, &shard.path, shards)?;
    let mut race = bench.race(name("checkpoint", shard.bytes()), Unit::Bytes).at_most(7);
    race.enter(OURS, |lap| load.lap(lap));
    if let (Some(cuda), Some(python)) = (&bench.cuda, &python) {
        python.wait_until_ready();
        // InstantTensor's default is direct I/O, which would not use the cache.
        for loader in ["safetensors", "InstantTensor MMAP", "InstantTensor BUFFERED"] {
            race.enter(loader, move |lap| python.lap(lap, loader, shard.bytes()));
        }
        race.enter("pinned", cuda.limit(Direction::Up, bench.scaled(GIB), 1)?);
    }
    let row = race.run();
    let first = row.first_laps("checkpoint, first load");
    bench.report(row.target(&[Times(1.5, "InstantTensor")]));
    bench.report(first.target(&[Times(1.2, "InstantTensor")]));
    Ok(())
}

pub(super) fn large(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir_in(&bench.folder)?;
    let shards: Vec<_> = (0..10).map(|number| Shard::plan(bench, folder.path(), number)).collect();
    let data = bench.data();
    shards.par_iter().try_for_each(|shard| shard.write(data).map(drop))?;
    let mut files = Map::new();
    for shard in &shards {
        let file = Value::from(shard.path.file_name().and_then(|name| name.to_str()));
        files.extend(shard.tensors.iter().map(|(name, _)| (name.clone(), file.clone())));
    }
    let index = folder.path().join("model.safetensors.index.json");
    fs::write(&index, json!({"metadata": {}, "weight_map": files}).to_string())?;

    let (all, one) =
        (Load::new(bench, &index, &shards)?, Load::new(bench, &shards[0].path, &shards[..1])?);
    let mut race = bench.race(name("checkpoint", 10 * shards[0].bytes()), Unit::Bytes).at_most(3);
    race.enter(OURS, |lap| all.lap(lap));
    race.enter("a tenth", |lap| one.lap(lap));
    let mut row = race.run().target(&[Percent(80.0, "a tenth")]);
    // On a CPU, the device's memory is the host's.
    if let (Some(all), Some(one), true) =
        (all.growth.get(), one.growth.get(), bench.device.is_gpu())
    {
        let text = format!("host memory grew {}, and {} for a tenth [+16]", size(all), size(one));
        row = row.require(all <= one + 16 * MIB, text);
    }
    bench.report(row);
    Ok(())
}

pub(super) fn uncached(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir_in(&bench.folder)?;
    let shards @ [shard] = &[Shard::plan(bench, folder.path(), 0)];
    let python = python(bench, shard)?;
    let file = shard.write(bench.data())?;
    file.sync_all()?;

    let buffered = Load::new(bench, &shard.path, shards)?;
    let direct = Load { direct: true, ..Load::new(bench, &shard.path, shards)? };
    let mut race = bench.race(name("uncached", shard.bytes()), Unit::Bytes).at_most(3);
    let evict = || host::evict(&file);
    race.enter(OURS, |lap| evict().and_then(|()| direct.lap(lap)));
    race.enter("ours without direct I/O", |lap| evict().and_then(|()| buffered.lap(lap)));
    if bench.with_peers {
        race.enter("disk", |lap| lap.time(shard.bytes(), || peers::read_from_disk(&shard.path)));
    }
    if let Some(python) = &python {
        python.wait_until_ready();
        race.enter("InstantTensor", |lap| {
            evict().and_then(|()| python.lap(lap, "InstantTensor", shard.bytes()))
        });
    }
    bench.report(race.run());
    Ok(())
}
