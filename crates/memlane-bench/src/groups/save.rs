//! Saving a model's weights from the device, as one safetensors file.

#![forbid(unsafe_code)]

use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use memlane::checkpoint::{Checkpoint, Writer};

use super::checkpoint::{Shard, name, python};
use crate::bench::Bench;
use crate::data;
use crate::row::Target::Times;
use crate::row::{OURS, Unit};

/// On a disk, the disk would be measured, and only memlane waits for it.
const IN_MEMORY: &str = "/dev/shm";

pub(super) fn run(bench: &Bench) -> Result<()> {
    let parent = Some(Path::new(IN_MEMORY)).filter(|path| path.is_dir());
    let folder = tempfile::tempdir_in(parent.unwrap_or(&bench.folder))?;
    let shard = Shard::plan(bench, folder.path(), 0);
    let python = python(bench, &shard)?;
    shard.write(bench.data())?;
    let context = bench.context()?;
    let tensors = Checkpoint::open(&shard.path)?.load(&context)?;
    context.stream().synchronize()?;

    let path = folder.path().join("saved.safetensors");
    let mut race = bench.race(name("save", shard.bytes()), Unit::Bytes).at_most(3);
    race.enter(OURS, |lap| {
        lap.time(shard.bytes(), || {
            let mut writer = Writer::new();
            for tensor in &tensors {
                let data = tensor.as_bytes().view(..);
                writer.add(tensor.name(), tensor.dtype(), tensor.shape(), data)?;
            }
            Ok(writer.save(&context, &path)?)
        })?;
        if lap.checks {
            check(bench, &shard, &path)?;
        }
        Ok(fs::remove_file(&path)?)
    });
    if let Some(python) = &python {
        python.wait_until_ready();
        race.enter("save_file", |lap| python.lap(lap, "save_file", shard.bytes()));
    }
    bench.report(race.run().target(&[Times(3.0, "save_file")]));
    Ok(())
}

fn check(bench: &Bench, shard: &Shard, path: &Path) -> Result<()> {
    let (saved, mut file) = (Checkpoint::open(path)?, fs::File::open(path)?);
    ensure!(saved.tensors().len() == shard.tensors.len(), "{saved:?} was saved");
    for (name, range) in &shard.tensors {
        let found = &mut bench.scratch()[..range.len()];
        file.seek(SeekFrom::Start(saved.get(name)?.file_range().start))?;
        file.read_exact(found)?;
        data::compare(found, &bench.data()[range.clone()]).with_context(|| name.clone())?;
    }
    Ok(())
}
