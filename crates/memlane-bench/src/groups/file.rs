//! Loading a file that the system has cached.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use memlane::DeviceBuffer;
use memmap2::MmapOptions;
use tempfile::NamedTempFile;

use super::slices::{Cudarc, Route};
use crate::bench::{Bench, GIB};
use crate::data;
use crate::peers::Direction;
use crate::row::Target::{Percent, Times};
use crate::row::{OURS, Unit};
use crate::table::size;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let data = &bench.data()[..bench.scaled(GIB)];
    let mut file = NamedTempFile::new_in(&bench.folder)?;
    file.write_all(data)?;
    let (path, context) = (file.path(), bench.context()?);

    let mut race = bench.race(format!("from_file {}", size(data.len())), Unit::Bytes);
    race.enter(OURS, |lap| {
        let stream = context.stream();
        let mut buffer = lap.time(data.len(), || {
            let buffer = DeviceBuffer::<u8>::from_file(stream, path)?;
            stream.synchronize()?;
            Ok(buffer)
        })?;
        if lap.checks {
            let found = &mut bench.scratch()[..data.len()];
            stream.download(&buffer, found)?;
            data::compare(found, data)?;
        }
        // The next load gets the same block.
        stream.fill(&mut buffer, 0)?;
        Ok(stream.synchronize()?)
    });
    if let Some(cuda) = &bench.cuda {
        for (label, populate) in [("mmap", false), ("mmap populated", true)] {
            // The peer is spared allocating, which our pool makes almost free.
            let mut route = Cudarc::new(cuda.cudarc(false)?.new_stream()?, data.len())?;
            let mut options = MmapOptions::new();
            if populate {
                options.populate();
            }
            race.enter(label, move |lap| {
                let _map = lap.time(data.len(), || {
                    // SAFETY: the file is ours, and nothing changes it.
                    let map = unsafe { options.map(&File::open(path)?) }?;
                    route.upload(&map)?;
                    Ok(map)
                })?;
                if lap.checks {
                    let found = &mut bench.scratch()[..data.len()];
                    route.download(found)?;
                    data::compare(found, data)?;
                }
                Ok(())
            });
        }
        race.enter("pinned", cuda.limit(Direction::Up, data.len(), 1)?);
    }
    bench.report(race.run().target(&[Percent(70.0, "pinned"), Times(6.0, "mmap")]));
    Ok(())
}
