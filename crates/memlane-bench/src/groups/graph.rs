//! Replaying a chain of small kernels. Every replay is waited for before the next.

use anyhow::Result;
use memlane::{Graph, Grid};
use memlane_core::driver::CaptureMode;

use super::launch::{COUNT, Ours, Raw};
use crate::bench::Bench;
use crate::row::Target::Within;
use crate::row::{OURS, Unit};

const KERNELS: usize = 200;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let replays = bench.scaled(16);
    let mut race = bench.race(format!("replay {KERNELS} kernels"), Unit::Calls);

    let mut ours = Ours::new(bench)?;
    let mut builder = Graph::builder(&ours.context);
    for _ in 0..KERNELS {
        let arguments = (&ours.a, &ours.b, &mut ours.sums, COUNT);
        // SAFETY: each buffer has `COUNT` values.
        unsafe { builder.launch(&ours.kernel, Grid::linear(COUNT as usize), arguments) }?;
    }
    let graph = builder.build()?;
    race.enter(OURS, move |lap| {
        let stream = ours.context.stream();
        lap.time(replays, || {
            for _ in 0..replays {
                stream.replay(&graph, (&ours.a, &ours.b, &mut ours.sums))?;
                stream.synchronize()?;
            }
            Ok(())
        })?;
        ours.check(replays * KERNELS)
    });

    if bench.with_peers {
        let mut singly = Ours::new(bench)?;
        race.enter("launched singly", move |lap| singly.lap(lap, KERNELS, 1));
    }
    if let Some(cuda) = &bench.cuda {
        let (driver, mut raw) = (cuda.driver, Raw::new(cuda)?);
        // SAFETY: the stream is live, and the graph is destroyed only once it has been copied.
        let graph = unsafe {
            driver.begin_capture(cuda.stream, CaptureMode::ThreadLocal)?;
            let (captured, graph) = (raw.enqueue(KERNELS), driver.end_capture(cuda.stream)?);
            let ready = driver.graph_instantiate(graph);
            driver.graph_destroy(graph)?;
            captured.and(Ok(ready?))?
        };
        race.enter("raw", move |lap| {
            lap.time(replays, || {
                for _ in 0..replays {
                    // SAFETY: `raw` holds the graph's memory.
                    unsafe { driver.graph_launch(graph, cuda.stream) }?;
                    cuda.synchronize()?;
                }
                Ok(())
            })?;
            raw.check(replays * KERNELS)
        });
    }
    bench.report(race.run().target(&[Within(10.0, "raw")]));
    Ok(())
}
