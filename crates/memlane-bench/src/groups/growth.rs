//! Growing a large buffer by a little.

use anyhow::Result;
use memlane::{ErrorKind, GrowableBuffer, MemoryCopyKind};

use crate::bench::{Bench, GIB, MIB};
use crate::data;
use crate::row::{OURS, Row, Unit};
use crate::table::size;

const STEP: usize = 2 * MIB;
const LAPS: usize = 15;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (context, data) = (bench.context()?, &bench.data()[..bench.scaled(GIB)]);
    let name = format!("grow {} by {}", size(data.len()), size(STEP));
    let mut buffer = match GrowableBuffer::<u8>::new(&context, data.len() + (LAPS + 1) * STEP) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            bench.report(Row::new(name).note(error.to_string()));
            return Ok(());
        }
        buffer => buffer?,
    };
    buffer.extend_from_slice(data)?;
    context.stream().synchronize()?;
    let moved = || context.stats().bytes_moved(MemoryCopyKind::Default);
    let (address, moved_before) = (buffer.address(), moved());

    let mut race = bench.race(name, Unit::Calls).at_most(LAPS);
    race.enter(OURS, |lap| {
        lap.time(1, || {
            buffer.resize(buffer.len() + STEP)?;
            Ok(context.stream().synchronize()?)
        })
    });
    if let Some(cuda) = &bench.cuda {
        let old = cuda.block(data)?;
        race.enter("cuMemAlloc and copy", move |lap| {
            let _new = lap.time(1, || {
                let new = cuda.empty_block(data.len() + STEP)?;
                // SAFETY: both blocks hold the data, and are kept until the copy has ended.
                unsafe {
                    cuda.driver.copy_async(new.address(), old.address(), data.len(), cuda.stream)
                }?;
                cuda.synchronize().map(|()| new)
            })?;
            Ok(())
        });
    }
    let (row, copied, stayed) = (race.run(), moved() - moved_before, buffer.address() == address);

    let found = &mut bench.scratch()[..data.len()];
    context.stream().download(&buffer.view(..data.len()), found)?;
    data::compare(found, data)?;
    bench.report(
        row.require(copied == 0, format!("{copied} bytes copied [0]"))
            .require(stayed, if stayed { "same address" } else { "the address changed" }),
    );
    Ok(())
}
