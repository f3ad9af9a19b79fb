//! Two calls on a pool that is short of room, one of which loses its core at each of its steps in turn.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use memlane::Result;

use crate::harness::*;

tests![
    free_bytes_of_a_slab_are_found_wherever_another_thread_stops.on(&[Cpu]),
    free_pages_are_found_wherever_another_thread_stops.on(&[Cpu]),
    a_request_that_the_driver_refuses_makes_no_smaller_one_fail
        .on_stand_in(&[("STAND_IN_MEMORY", "64")]),
];

/// How long the other call may run alone. It takes this long only if it waits for the stopped one.
const HEAD_START: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
enum Step {
    AllocateOnOwner(usize),
    AllocateElsewhere(usize),
    Trim,
}

/// A pool at its limit, whose dropped blocks were last used on a stream other than their own.
struct Full {
    ctx: Context,
    elsewhere: Stream,
    _kept: Vec<DeviceBuffer<u8>>,
}

impl Full {
    /// Every second block of `sizes` is dropped, from the second on.
    fn new(device: &Device, sizes: &[usize], work_has_ended: bool) -> Result<Self> {
        let ctx = device.create_context()?;
        ctx.set_memory_limit(sizes.iter().sum());
        let (user, elsewhere) = (ctx.create_stream()?, ctx.create_stream()?);
        let blocks: Result<Vec<_>> = sizes.iter().map(|&it| unwritten(ctx.stream(), it)).collect();
        let (mut kept, pause) = (Vec::new(), testing::pause(&user));
        for (index, mut block) in blocks?.into_iter().enumerate() {
            match index % 2 {
                0 => kept.push(block),
                _ => user.fill(&mut block.view_mut(..1), 1)?,
            }
        }
        drop(pause);
        if work_has_ended {
            user.synchronize()?;
        }
        Ok(Self { ctx, elsewhere, _kept: kept })
    }

    fn take(&self, step: Step) -> Result<Option<DeviceBuffer<u8>>> {
        match step {
            Step::AllocateOnOwner(bytes) => unwritten(self.ctx.stream(), bytes).map(Some),
            Step::AllocateElsewhere(bytes) => unwritten(&self.elsewhere, bytes).map(Some),
            Step::Trim => self.ctx.trim().map(|()| None),
        }
    }

    /// Takes the step `other` while `stopped` stands before one of its locks. Returns `false` if it
    /// has too few.
    fn race(&self, stopped: Step, locks: usize, other: Step) -> Result<bool> {
        let (own, other) = stop_for(HEAD_START, locks, || self.take(stopped), || self.take(other));
        own.and(other.transpose()).map(|other| other.is_some())
    }
}

/// Runs `work`, and gives `other` a head start on another thread while `work` stands before one of its
/// locks. `other` does not run if it has too few.
fn stop_for<A, B: Send>(
    head_start: Duration,
    locks: usize,
    work: impl FnOnce() -> A,
    other: impl FnOnce() -> B + Send,
) -> (A, Option<B>) {
    let ((start, started), (end, ended)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        let rival = scope.spawn(move || {
            let _end = end;
            started.recv().ok().map(|()| other())
        });
        let meanwhile = Box::new(move || {
            start.send(()).unwrap();
            let _ = ended.recv_timeout(head_start);
        });
        (testing::preempt(locks, meanwhile, work), rival.join().unwrap())
    })
}

/// Any two of `steps` fit what is free, so each must succeed.
fn race_every_pair(ctx: &Context, sizes: &[usize], steps: &[Step]) {
    for (&stopped, &other) in steps.iter().flat_map(|a| steps.iter().map(move |b| (a, b))) {
        for work_has_ended in [false, true] {
            let raced = |&locks: &usize| {
                let full = Full::new(ctx.device(), sizes, work_has_ended).unwrap();
                full.race(stopped, locks, other).unwrap_or_else(|error| {
                    panic!("{other:?}, while {stopped:?} stood after {locks} locks: {error}")
                })
            };
            assert_ne!((0..).take_while(raced).count(), 0, "{stopped:?} was never stopped");
        }
    }
}

fn free_bytes_of_a_slab_are_found_wherever_another_thread_stops(ctx: &Context) -> Outcome {
    let steps = [Step::AllocateOnOwner(256), Step::AllocateElsewhere(256), Step::Trim];
    race_every_pair(ctx, &[KIB, 15 * KIB], &steps);
    Ok(())
}

/// No two free pages lie side by side, so the larger request must have them mapped anew.
fn free_pages_are_found_wherever_another_thread_stops(ctx: &Context) -> Outcome {
    let steps = [Step::AllocateOnOwner(2 * MIB), Step::AllocateElsewhere(4 * MIB), Step::Trim];
    race_every_pair(ctx, &[2 * MIB; 8], &steps);
    Ok(())
}

/// [`stop_for`] an `other` that may call the driver several times. `None` if `work` has too few locks.
pub(crate) fn beside<A, B: Send>(
    locks: usize,
    work: impl FnOnce() -> A,
    other: impl FnOnce() -> B + Send,
) -> Option<(A, B)> {
    let (own, other) = stop_for(10 * HEAD_START, locks, work, other);
    other.map(|other| (own, other))
}

fn a_request_that_the_driver_refuses_makes_no_smaller_one_fail(ctx: &Context) -> Outcome {
    let _ballast = unwritten(ctx.device().create_context()?.stream(), 48 * MIB)?;
    ctx.set_memory_limit(32 * MIB);
    let stream = ctx.create_stream()?;
    for locks in 0.. {
        let small = || unwritten(ctx.stream(), 2 * MIB).map(drop);
        let Some((large, small)) = beside(locks, || unwritten(&stream, 32 * MIB), small) else {
            assert_ne!(locks, 0, "the request was never stopped");
            break;
        };
        assert_refused(large, ErrorKind::OutOfMemory, &[]);
        small.and_then(|()| ctx.trim())?;
    }
    Ok(())
}
