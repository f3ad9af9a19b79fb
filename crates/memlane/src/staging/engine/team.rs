//! What the caller and the helpers of one transfer each do.
//!
//! On a quiet host only the caller steps the scheduler, because the driver's locks are slow to share. On a
//! busy one the caller is off its core half the time, and every slot would stand still meanwhile. So a helper
//! takes a step whenever nobody has for a while.
//!
//! There a helper also naps when it finds no chunk. If all of them spun, they would use up their time slices
//! together, and PCIe would idle while they all waited for the next.

#![forbid(unsafe_code)]

use std::hint;
use std::sync::Condvar;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use memlane_core::Result;

use super::chunk_queue::{ChunkQueue, Took};
use super::scheduler::{Progress, Scheduler};
use super::trail::Trail;
use crate::context::Stream;
use crate::staging::plan::{FEW_THREADS, Plan};
use crate::sync::{Backoff, Mutex, Worker};

/// After finding nothing to do for this long, a helper leaves and the caller sleeps. It is more than a
/// batch takes on a fast link.
const IDLE_TIMEOUT: Duration = Duration::from_micros(400);
/// The same where the device is itself a thread, which may need the core.
const IDLE_TIMEOUT_ON_CPU: Duration = Duration::from_micros(30);
/// The same for a caller that only waits for the last chunks of a copy. A helper that takes longer has lost
/// its core, often to this very caller.
const LAST_CHUNK_TIMEOUT: Duration = Duration::from_micros(90);
/// On a quiet host, a helper steps in after this long without a step.
const CALLER_TIMEOUT: Duration = Duration::from_micros(300);
/// On a busy one, any thread steps this often. A thread that loses its core in the middle of a step holds up
/// all the others, so steps must fill little of the time.
const STEP_INTERVAL: Duration = Duration::from_micros(100);
/// Helpers take naps only until no slot has moved for this long, which is more than a time slice or two.
const NAP_TIMEOUT: Duration = Duration::from_millis(10);
/// With this many helpers, the caller takes no chunks, and so hands slots on without delay.
const ENOUGH_HELPERS: usize = 8;

pub(super) struct Team<'a> {
    chunk_queue: &'a ChunkQueue<'a>,
    /// It holds the slots, and outlives every helper's part in the transfer.
    scheduler: Mutex<Scheduler<'a>>,
    start: Instant,
    /// These two are in microseconds from the start.
    last_step: AtomicU64,
    last_move: AtomicU64,
    /// A handle that names another queue on each thread is of no use to helpers.
    may_helpers_step: bool,
    expects_stalls: bool,
    /// A few threads have few slots, which PCIe is through with before a nap ends.
    takes_naps: bool,
    times_chunks: bool,
    demotes_trails: bool,
    idle_timeout: Duration,
    /// Whether a batch has been finished since the caller last slept.
    has_news: AtomicBool,
    is_caller_asleep: AtomicBool,
    alarm: (Mutex<()>, Condvar),
}

impl<'a> Team<'a> {
    pub(super) fn new(
        stream: &Stream,
        plan: &Plan<'_>,
        chunk_queue: &'a ChunkQueue<'a>,
        scheduler: Scheduler<'a>,
    ) -> Self {
        let on_cpu = stream.shared().gate.capabilities.device_memory_on_host;
        Self {
            chunk_queue,
            scheduler: Mutex::new(scheduler),
            start: Instant::now(),
            last_step: 0.into(),
            last_move: 0.into(),
            may_helpers_step: !stream.is_per_thread(),
            expects_stalls: plan.threads.expect_stalls && plan.threads.count > 1,
            takes_naps: plan.threads.expect_stalls && plan.threads.count > FEW_THREADS,
            times_chunks: plan.never_sleeps,
            demotes_trails: !on_cpu && !plan.threads.expect_stalls,
            idle_timeout: if on_cpu { IDLE_TIMEOUT_ON_CPU } else { IDLE_TIMEOUT },
            has_news: false.into(),
            is_caller_asleep: false.into(),
            alarm: Default::default(),
        }
    }

    /// The caller's part.
    pub(super) fn lead(&self, worker: &Worker<'_>, tick: &mut dyn FnMut()) -> Result<()> {
        let shares_steps = self.expects_stalls && self.may_helpers_step;
        let interval = if shares_steps { STEP_INTERVAL } else { Duration::ZERO };
        let (mut idle, mut ticked) = (Backoff::new(self.idle_timeout), 0);
        let mut must_step = true;
        while !self.chunk_queue.is_stopped() {
            let is_due = std::mem::take(&mut must_step) || self.is_step_due(interval);
            if let Some((progress, collected)) =
                is_due.then(|| self.step(worker, true)).transpose()?.flatten()
            {
                if collected > std::mem::replace(&mut ticked, collected) {
                    tick();
                }
                match progress {
                    Progress::Finished => break,
                    Progress::Moved => idle = Backoff::new(self.idle_timeout),
                    Progress::WaitsForHost => {}
                    // With nothing left for the host, there is no better way to pass the time.
                    Progress::WaitsForDevice(stamp) => {
                        stamp.wait()?;
                        continue;
                    }
                }
            }
            let only_steps = !self.expects_stalls && worker.helpers() >= ENOUGH_HELPERS;
            if !only_steps && self.take_chunk(worker, |_| {})? != Took::Nothing {
                idle = Backoff::new(self.idle_timeout);
            } else if let Some(time) = self.time_to_sleep(idle) {
                let start = Instant::now();
                self.sleep(time);
                worker.note_step(start.elapsed().saturating_sub(time));
                must_step = true;
            } else {
                hint::spin_loop();
            }
        }
        Ok(())
    }

    /// A helper's part.
    pub(super) fn help(&self, worker: &mut Worker<'_>) -> Result<()> {
        let interval = if self.expects_stalls { STEP_INTERVAL } else { CALLER_TIMEOUT };
        let mut idle: Option<(Instant, Instant)> = None;
        let mut trail = Trail::default();
        while !self.chunk_queue.is_stopped()
            && !self.chunk_queue.is_all_claimed()
            && !worker.must_leave()
        {
            let took = self.take_chunk(worker, |chunk| trail.add(chunk))?;
            if took == Took::LastOfBatch {
                self.wake_caller();
            }
            if took != Took::Nothing {
                idle = None;
            } else {
                let now = Instant::now();
                let (since, last) = idle.unwrap_or((now, now));
                worker.note_step(now - last);
                if now - since >= self.idle_timeout && now - last < self.idle_timeout {
                    break;
                }
                idle = Some((since, now));
                (0..4).for_each(|_| hint::spin_loop());
            }
            if self.may_helpers_step
                && self.is_step_due(interval)
                && let Some((progress, _)) = self.step(worker, false)?
            {
                if matches!(progress, Progress::Finished) {
                    self.wake_caller();
                }
                idle = idle.map(|(since, _)| (since, Instant::now()));
            }
            if took == Took::Nothing && self.is_time_to_nap() {
                worker.nap();
                break;
            }
        }
        // At the end, the caller would have to wait for this.
        if self.demotes_trails && !self.chunk_queue.is_all_claimed() {
            trail.demote();
        }
        Ok(())
    }

    fn take_chunk(&self, worker: &Worker<'_>, then: impl FnOnce(&[u8])) -> Result<Took> {
        let start = (self.times_chunks && self.chunk_queue.unclaimed() > 0).then(Instant::now);
        let took = self.chunk_queue.take_chunk(then)?;
        start.into_iter().for_each(|start| worker.note_step(start.elapsed()));
        Ok(took)
    }

    fn is_time_to_nap(&self) -> bool {
        self.takes_naps
            && self.chunk_queue.unclaimed() == 0
            && self.micros() < self.last_move.load(Relaxed) + NAP_TIMEOUT.as_micros() as u64
    }

    fn time_to_sleep(&self, idle: Backoff) -> Option<Duration> {
        let is_ending = self.times_chunks && self.chunk_queue.is_all_claimed();
        if is_ending { idle.spinning_at_most(LAST_CHUNK_TIMEOUT) } else { idle }.next_sleep()
    }

    fn micros(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }

    fn is_step_due(&self, interval: Duration) -> bool {
        interval.is_zero()
            || self.micros() >= self.last_step.load(Relaxed) + interval.as_micros() as u64
    }

    /// Steps the scheduler, unless another thread is at it. It also returns the batches that are done.
    fn step(&self, worker: &Worker<'_>, is_caller: bool) -> Result<Option<(Progress, usize)>> {
        let Some(mut scheduler) = self.scheduler.try_lock() else {
            return Ok(None);
        };
        // A failure must stop the transfer before the next thread finds the scheduler half changed.
        let progress = self.chunk_queue.stop_unless_ok(|| scheduler.step(is_caller))?;
        let (collected, helpers) = (scheduler.collected, scheduler.helpers);
        drop(scheduler);
        let now = self.micros();
        // Every helper reads this, so it is written no more often than matters.
        if now >= self.last_step.load(Relaxed) + 10 {
            self.last_step.store(now, Relaxed);
        }
        if self.takes_naps && matches!(progress, Progress::Moved) {
            self.last_move.store(now, Relaxed);
        }
        if self.chunk_queue.unclaimed() > 1 {
            worker.want_helpers(helpers);
        }
        Ok(Some((progress, collected)))
    }

    /// Sleeps until a helper finishes a batch, or for `time`, since nobody tells of the device's progress.
    fn sleep(&self, time: Duration) {
        let (lock, alarm) = &self.alarm;
        let guard = lock.lock();
        self.is_caller_asleep.store(true, SeqCst);
        if !self.has_news.swap(false, SeqCst) {
            drop(alarm.wait_timeout(guard, time));
        }
        self.is_caller_asleep.store(false, Relaxed);
    }

    fn wake_caller(&self) {
        self.has_news.store(true, SeqCst);
        if self.is_caller_asleep.load(SeqCst) {
            drop(self.alarm.0.lock());
            self.alarm.1.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::atomic::AtomicUsize;
    use std::thread;

    use super::*;
    use crate::context::Device;
    use crate::memory::DeviceBuffer;
    use crate::staging::{Grain, Threads};

    fn wait_until(is_so: impl Fn() -> bool) {
        let backoff = (Backoff::new(Duration::ZERO), Instant::now());
        while !is_so() && backoff.1.elapsed() < Duration::from_secs(30) {
            backoff.0.snooze();
        }
    }

    #[test]
    fn helpers_that_take_naps_move_every_chunk_once_each_way() {
        const BYTES: usize = (64 << 20) + 5;
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        let data: Vec<u8> = Vec::from_iter(1..=251).repeat(BYTES / 251);
        let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, data.len());
        let grain = Grain::Copy(Threads { count: 16, expect_stalls: true, ..Threads::ALONE });
        let moved = AtomicUsize::new(0);
        let produce = |range: Range<usize>, chunk: &mut [u8]| {
            moved.fetch_add(range.len(), SeqCst);
            chunk.copy_from_slice(&data[range]);
            Ok(())
        };
        let consume = |range: Range<usize>, chunk: &[u8]| {
            moved.fetch_add(range.len(), SeqCst);
            assert!(*chunk == data[range]);
            Ok(())
        };
        ctx.stream().produce(buffer.part.span_mut(), grain, &produce).unwrap();
        ctx.stream().consume(buffer.part.span(), grain, &consume).unwrap();
        assert_eq!(moved.into_inner(), 2 * data.len());
    }

    #[test]
    fn a_helper_that_stands_still_holds_up_only_its_own_chunk() {
        const BYTES: usize = 64 << 20;
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        ctx.set_staging_threads(2);
        let has_helper = ctx.shared().thread_pool.max_threads() == 2;
        let mut buffer = DeviceBuffer::<u8>::zeros(&ctx, BYTES);
        let (caller, done, held) =
            (thread::current().id(), AtomicUsize::new(0), AtomicUsize::new(0));
        let produce = |range: Range<usize>, chunk: &mut [u8]| {
            if thread::current().id() != caller {
                held.store(range.len(), SeqCst);
                wait_until(|| done.load(SeqCst) == BYTES - range.len());
                assert_eq!(done.load(SeqCst), BYTES - range.len());
            } else if has_helper && held.load(SeqCst) == 0 {
                // This gives the helper time to come.
                thread::sleep(Duration::from_millis(20));
            }
            chunk.fill(1);
            done.fetch_add(range.len(), SeqCst);
            Ok(())
        };
        ctx.stream().produce(buffer.part.span_mut(), Grain::Fine, &produce).unwrap();
        assert_eq!(held.into_inner() > 0, has_helper);
        assert!(buffer.to_vec().unwrap() == vec![1; BYTES]);
    }
}
