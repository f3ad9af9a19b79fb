//! Seeded runs of allocating, dropping and trimming on several streams, against what `docs/pools.md`
//! promises.

use crate::harness::*;

tests![
    live_blocks_never_overlap_and_the_statistics_add_up,
    under_a_limit_only_a_request_that_would_pass_it_fails.when(is_full_size),
    idle_memory_stays_within_the_cache_limit,
    rounding_wastes_no_more_than_stated,
    threads_on_their_own_streams_leave_the_statistics_right,
];

/// Buffers that each hold a mark of their own, and the figures that they should add up to.
struct Model {
    ctx: Context,
    streams: Vec<Stream>,
    random: Random,
    live: Vec<(DeviceBuffer<u8>, u8)>,
    marks: u8,
    peak: usize,
}

impl Model {
    fn new(ctx: &Context, seed: u64) -> memlane::Result<Self> {
        let ctx = ctx.device().create_context()?;
        let streams = vec![ctx.stream().clone(), ctx.create_stream()?, ctx.create_stream()?];
        Ok(Self { ctx, streams, random: Random(seed), live: Vec::new(), marks: 0, peak: 0 })
    }

    fn stream(&mut self) -> Stream {
        self.streams[self.random.below(self.streams.len())].clone()
    }

    /// As often small as large, and often that of a live buffer.
    fn size(&mut self) -> usize {
        match self.random.below(4) {
            0 if !self.live.is_empty() => self.live[self.random.below(self.live.len())].0.len(),
            1 => 1 + self.random.below(scaled(3 * MIB)),
            _ => (1 + self.random.below(64 * KIB)) >> self.random.below(12) | 1,
        }
    }

    fn live_bytes(&self) -> usize {
        self.live.iter().map(|(buffer, _)| buffer.len()).sum()
    }

    fn allocate(&mut self, bytes: usize) -> memlane::Result<()> {
        // SAFETY: it is filled before it is read.
        let mut buffer = unsafe { DeviceBuffer::uninit(&self.stream(), bytes) }?;
        self.marks = self.marks.wrapping_add(1);
        self.stream().fill(&mut buffer, self.marks)?;
        self.live.push((buffer, self.marks));
        self.peak = self.peak.max(self.live_bytes());
        Ok(())
    }

    /// Half of the buffers go unread, so that they leave with their work unfinished.
    fn drop_one(&mut self) -> Outcome {
        let (buffer, mark) = self.live.swap_remove(self.random.below(self.live.len()));
        if self.random.below(2) == 0 {
            assert_same(&buffer.to_vec()?, &vec![mark; buffer.len()], "a live block");
        }
        Ok(())
    }

    /// Takes random steps, calling `allocate` for each allocation and `after` after every step.
    fn run(
        mut self,
        mut allocate: impl FnMut(&mut Self, usize) -> Outcome,
        mut after: impl FnMut(&Self) -> Outcome,
    ) -> Outcome {
        for _ in 0..scaled(256).max(160) {
            match self.random.below(40) {
                0 => self.ctx.trim()?,
                1 => self.streams[2] = self.ctx.create_stream()?,
                2..20 if !self.live.is_empty() => self.drop_one()?,
                _ => {
                    let bytes = self.size();
                    allocate(&mut self, bytes)?;
                }
            }
            let stats = self.ctx.stats();
            assert_eq!((stats.live_bytes, stats.peak_bytes), (self.live_bytes(), self.peak));
            assert!(stats.live_bytes + stats.cached_bytes <= stats.reserved_bytes, "{stats}");
            after(&self)?;
        }
        while !self.live.is_empty() {
            self.drop_one()?;
        }
        assert_all_returns(&self.ctx)
    }
}

fn assert_all_returns(ctx: &Context) -> Outcome {
    ctx.trim()?;
    let stats = ctx.stats();
    let held = [stats.live_bytes, stats.reserved_bytes, stats.cached_bytes, stats.pinned_bytes];
    assert_eq!(held, [0; 4], "{stats}");
    Ok(())
}

fn seeds(ctx: &Context) -> std::ops::Range<u64> {
    0..if ctx.device().backend() == Cpu { 6 } else { 1 }
}

/// The most that a block for `bytes` may take.
fn rounded(ctx: &Context, bytes: usize) -> usize {
    let aligned = bytes.next_multiple_of(256);
    if ctx.device().backend() == OpenCl { aligned + aligned / 16 } else { aligned }
}

fn live_blocks_never_overlap_and_the_statistics_add_up(ctx: &Context) -> Outcome {
    seeds(ctx).try_for_each(|seed| {
        Model::new(ctx, seed)?.run(|model, bytes| Ok(model.allocate(bytes)?), |_| Ok(()))
    })
}

fn under_a_limit_only_a_request_that_would_pass_it_fails(ctx: &Context) -> Outcome {
    let (limit, mut refusals) = (scaled(4 * MIB), 0);
    for seed in seeds(ctx) {
        let model = Model::new(ctx, seed)?;
        model.ctx.set_memory_limit(limit);
        let allocate = |model: &mut Model, bytes| {
            if let Err(error) = model.allocate(bytes) {
                let stats = model.ctx.stats();
                assert_eq!((error.kind(), stats.cached_bytes), (ErrorKind::OutOfMemory, 0));
                assert!(stats.reserved_bytes + rounded(ctx, bytes) > limit, "{bytes}: {stats}");
                refusals += 1;
            }
            Ok(())
        };
        model.run(allocate, |model| {
            assert!(model.ctx.stats().reserved_bytes <= limit);
            Ok(())
        })?;
    }
    assert!(refusals > 0, "the limit was never reached");
    Ok(())
}

fn idle_memory_stays_within_the_cache_limit(ctx: &Context) -> Outcome {
    for seed in seeds(ctx) {
        let (model, limit) = (Model::new(ctx, seed)?, (seed as usize % 3 + 1) * scaled(MIB));
        model.ctx.set_cache_limit(limit);
        let after = |model: &Model| {
            model.streams.iter().try_for_each(Stream::synchronize)?;
            assert!(model.ctx.stats().cached_bytes <= limit, "{}", model.ctx.stats());
            Ok(())
        };
        let allocate = |model: &mut Model, bytes| {
            model.allocate(bytes)?;
            // The stream may be replaced before it is next waited for.
            Ok(model.streams[2].synchronize()?)
        };
        model.run(allocate, after)?;
    }
    Ok(())
}

fn rounding_wastes_no_more_than_stated(ctx: &Context) -> Outcome {
    let mut random = Random(1);
    for shift in 0..24 {
        let bytes = 1 + random.below(1 << shift);
        ctx.set_memory_limit(rounded(ctx, bytes));
        // SAFETY: nothing is read.
        drop(unsafe { DeviceBuffer::<u8>::uninit(ctx, bytes) }?);
        assert_all_returns(ctx)?;
    }
    Ok(())
}

fn threads_on_their_own_streams_leave_the_statistics_right(ctx: &Context) -> Outcome {
    const THREADS: usize = 4;
    const HELD: usize = 3;
    const MAX_BYTES: usize = MIB;
    let work = |seed| -> memlane::Result<Vec<DeviceBuffer<u8>>> {
        let (stream, mut random, mut held) = (ctx.create_stream()?, Random(seed), Vec::new());
        for _ in 0..scaled(2048) {
            if held.len() == HELD {
                held.swap_remove(random.below(HELD));
            }
            let bytes = MAX_BYTES >> random.below(8);
            // SAFETY: nothing is read.
            held.push(unsafe { DeviceBuffer::uninit(&stream, bytes) }?);
        }
        Ok(held)
    };
    let held = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS as u64).map(|seed| scope.spawn(move || work(seed))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>, _>>()
    })?;
    let (stats, live) = (ctx.stats(), held.iter().flatten().map(DeviceBuffer::len).sum());
    assert_eq!(stats.live_bytes, live);
    assert!((live..=THREADS * HELD * MAX_BYTES).contains(&stats.peak_bytes), "{stats}");
    drop(held);
    assert_all_returns(ctx)
}
