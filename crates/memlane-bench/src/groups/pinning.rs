//! Getting pinned memory that no pool has at hand.

use anyhow::{Result, ensure};
use memlane::{Memory, MemoryType, PageLockedMemory};
use memlane_core::driver::HostAllocFlags;
use rayon::prelude::*;

use crate::bench::{Bench, GIB, MIB};
use crate::row::Target::Times;
use crate::row::{OURS, Unit};
use crate::table::size;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (bytes, context) = (bench.scaled(GIB), bench.context()?);
    let mut race = bench.race(format!("pin {}", size(bytes)), Unit::Calls);
    race.enter(OURS, |lap| {
        let memory = lap.time(1, || {
            let memory = PageLockedMemory::<u8>::try_zeros(&context, bytes)?;
            context.stream().synchronize()?;
            Ok(memory)
        })?;
        if lap.checks {
            let slice: &[u8] = &memory;
            ensure!(slice.memory_type() == MemoryType::PageLocked, "the memory is not pinned");
            let zeros = vec![0; MIB];
            ensure!(slice.par_chunks(MIB).all(|chunk| chunk == zeros), "the memory is not zeros");
        }
        drop(memory);
        context.trim()?;
        ensure!(context.stats().pinned_bytes == 0, "the next lap would find the memory cached");
        Ok(())
    });
    if let Some(cuda) = &bench.cuda {
        race.enter("cuMemHostAlloc", |lap| {
            let memory =
                lap.time(1, || Ok(cuda.driver.host_alloc(bytes, HostAllocFlags::empty())?))?;
            // SAFETY: the memory came from `host_alloc`, and was never used.
            Ok(unsafe { cuda.driver.host_free(memory) }?)
        });
    }
    bench.report(race.run().target(&[Times(6.0, "cuMemHostAlloc")]));
    Ok(())
}
