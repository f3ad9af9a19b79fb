//! A program's objects and streams, and running it to its end.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;

use memlane::offload::Group;
use memlane::testing::Safeguard;

use super::actor::Actor;
use super::graphs::Recording;
use super::steps::STEPS;
use crate::harness::*;

const STREAMS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Program {
    pub(super) seed: u64,
    /// Over all threads. A step that finds nothing to act on does not count.
    pub(super) operations: usize,
    pub(super) threads: usize,
    /// A kind is as likely as it is frequent here.
    pub(super) kinds: &'static [Kind],
    /// Whether the CPU backend's queues put their work off.
    pub(super) adversary: bool,
    /// The cap on device memory, and on pinned memory.
    pub(super) limit: Option<usize>,
    /// The cap on cached device memory. At 0, each page is unmapped as soon as it may be.
    pub(super) cache_limit: Option<usize>,
    pub(super) forgets: bool,
    /// Whether memory and streams may go back to the system before the end.
    pub(super) frees: bool,
    pub(super) without: Option<Safeguard>,
}

/// Memory, and what it must hold.
pub(super) struct Object {
    pub(super) memory: Linear<u32>,
    pub(super) expected: Vec<u32>,
    /// Names its allocation, which the parts of a split share.
    pub(super) origin: usize,
    /// Where in that allocation it starts.
    pub(super) start: usize,
}

impl Object {
    pub(super) fn new(memory: Linear<u32>, expected: Vec<u32>) -> Self {
        static ORIGINS: AtomicUsize = AtomicUsize::new(0);
        Self { memory, expected, origin: ORIGINS.fetch_add(1, Relaxed), start: 0 }
    }

    /// Compares `found` with the elements from `start` on.
    pub(super) fn compare(&self, start: usize, found: &[u32]) -> Outcome {
        match difference(found, &self.expected[start..start + found.len()]) {
            None => Ok(()),
            Some(how) => Err(Failure(format!("{} from {start}: {how}", self.memory.describe()))),
        }
    }

    pub(super) fn check(&self) -> Outcome {
        assert_eq!(self.memory.len(), self.expected.len());
        self.compare(0, &self.memory.read()?)
    }
}

pub(super) struct World {
    pub(super) program: Program,
    pub(super) ctx: Context,
    pub(super) kernels: Kernels,
    pub(super) streams: Vec<Mutex<Stream>>,
    pub(super) event: Mutex<Option<Event>>,
    pub(super) recording: Mutex<Option<Arc<Recording>>>,
    pub(super) places: Vec<RwLock<Option<Object>>>,
    pub(super) group: Option<Group>,
    /// Shared by all steps but the one that puts the group to sleep.
    awake: RwLock<()>,
    done: AtomicUsize,
    failed: AtomicBool,
}

impl Program {
    /// Runs on a context of its own.
    pub(super) fn run(self, device: &Device) -> Outcome {
        let world = World::new(self, device)?;
        let outcome = world.act().and_then(|()| world.check_and_drop_objects());
        // Without a safeguard, nothing else keeps memory from being freed under its work.
        if self.without.is_some() {
            world.streams.iter().try_for_each(|stream| stream.lock().unwrap().synchronize())?;
        }
        outcome.map_err(|failure| Failure(format!("{failure}\nin {self:?}")))?;
        if !self.forgets {
            world.ctx.trim()?;
            let stats = world.ctx.stats();
            let held = [
                stats.live_bytes,
                stats.reserved_bytes,
                stats.pinned_live_bytes,
                stats.pinned_bytes,
            ];
            assert_eq!(held, [0; 4], "{stats}\nafter {self:?}");
        }
        Ok(())
    }
}

impl World {
    fn new(program: Program, device: &Device) -> Outcome<Self> {
        let ctx = device.create_context()?;
        if program.adversary {
            testing::schedule_adversarially(&ctx, program.seed);
        }
        if let Some(safeguard) = program.without {
            testing::disable(&ctx, safeguard);
        }
        if let Some(limit) = program.limit {
            ctx.set_memory_limit(limit);
            ctx.set_pinned_limit(limit);
            ctx.set_staging_limit(MIB);
        }
        program.cache_limit.inspect(|&limit| ctx.set_cache_limit(limit));
        let mut streams = vec![Mutex::new(ctx.stream().clone())];
        for _ in 1..STREAMS {
            streams.push(Mutex::new(ctx.create_stream()?));
        }
        Ok(Self {
            program,
            kernels: Kernels::load(&ctx)?,
            group: (program.frees && device.backend() != OpenCl)
                .then(|| Group::new(&ctx))
                .transpose()?,
            awake: RwLock::default(),
            ctx,
            streams,
            event: Mutex::default(),
            recording: Mutex::default(),
            places: (0..6 + 2 * program.threads).map(|_| RwLock::default()).collect(),
            done: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
        })
    }

    fn act(&self) -> Outcome {
        let mut seeds = Random(self.program.seed);
        thread::scope(|scope| {
            let start = |_| {
                let actor = Actor { world: self, random: Random(seeds.next()) };
                scope.spawn(|| {
                    self.take_steps(actor).inspect_err(|_| self.failed.store(true, Relaxed))
                })
            };
            let threads: Vec<_> = (0..self.program.threads).map(start).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a step panicked"))
        })
    }

    fn take_steps(&self, mut actor: Actor<'_>) -> Outcome {
        let weighted: Vec<_> =
            STEPS.iter().flat_map(|step| std::iter::repeat_n(step, step.1)).collect();
        while self.done.load(Relaxed) < self.program.operations && !self.failed.load(Relaxed) {
            let (name, _, step) = weighted[actor.random.below(weighted.len())];
            let _turn = match *name {
                "sleep_and_wake" => (Some(self.awake.write().unwrap()), None),
                _ => (None, Some(self.awake.read().unwrap())),
            };
            let acted = step(&mut actor).map_err(|failure| {
                Failure(format!("operation {}, {name}: {failure}", self.done.load(Relaxed)))
            })?;
            self.done.fetch_add(acted.into(), Relaxed);
        }
        Ok(())
    }

    fn check_and_drop_objects(&self) -> Outcome {
        let mut objects = self.places.iter().filter_map(|place| place.write().unwrap().take());
        objects.try_for_each(|object| object.check())
    }
}
