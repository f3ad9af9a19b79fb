//! Hooks for memlane's own tests. They may change in any release.
//!
//! A hook may observe a call, fail it, hold it up, or take a safeguard away. It never adds a check,
//! nor a wait for other work, because then the tests would pass on code that users do not get.

mod hooks;

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

pub use crate::diagnostics::Call;
use hooks::Fault;
pub use hooks::{Hooks, Safeguard};

/// A context or a stream. The layers above implement it, so that this one need not name them.
pub trait Hooked {
    /// The hooks of the context.
    fn hooks(&self) -> &Hooks;
    /// See [`schedule_adversarially`].
    fn schedule_adversarially(&self, seed: u64);
    /// Pauses the stream, and returns the call that resumes it.
    fn pause(&self) -> Box<dyn FnOnce() + Send + Sync>;
}

/// The calls of one kind that the context has made since it was first counted or given a fault.
pub fn count(ctx: &impl Hooked, call: Call) -> u64 {
    ctx.hooks().count(call)
}

/// The queues that the context has made and not yet destroyed.
pub fn open_queues(ctx: &impl Hooked) -> usize {
    ctx.hooks().open_queues.load(Relaxed)
}

/// Lets `skip` calls of one kind, or of any for `None`, succeed, and fails the next `times`.
pub fn fail(ctx: &impl Hooked, call: Option<Call>, skip: u64, times: u64) {
    ctx.hooks().replace_fault((times > 0).then_some(Fault { call, skip, times }));
}

/// Ends the fault, and returns whether it had failures left.
pub fn clear_fault(ctx: &impl Hooked) -> bool {
    ctx.hooks().replace_fault(None).is_some()
}

/// Switches a safeguard off for good, which makes the context unsound.
pub fn disable(ctx: &impl Hooked, safeguard: Safeguard) {
    ctx.hooks().disable(safeguard);
}

/// Makes new managed memory a host copy and a device copy, whatever the device can do.
pub fn force_mirrors(ctx: &impl Hooked, force: bool) {
    ctx.hooks().force_mirrors.store(force, Relaxed);
}

thread_local! {
    static POOL_STEPS: Cell<u64> = const { Cell::new(0) };
    static PREEMPTION: Cell<Option<Preemption>> = const { Cell::new(None) };
}

/// The locks to let pass, and what to call then.
type Preemption = (usize, Box<dyn FnOnce()>);

/// How many pieces of cached memory this thread's searches of any pool have looked at.
pub fn pool_steps() -> u64 {
    POOL_STEPS.get()
}

pub(crate) fn count_pool_step() {
    POOL_STEPS.set(POOL_STEPS.get() + 1);
}

/// Runs `work`, and calls `meanwhile` once it has locked an arena `locks` times and is about to again,
/// as if the thread lost its core there.
pub fn preempt<R>(locks: usize, meanwhile: Box<dyn FnOnce()>, work: impl FnOnce() -> R) -> R {
    PREEMPTION.set(Some((locks, meanwhile)));
    let outcome = work();
    PREEMPTION.take();
    outcome
}

pub(crate) fn before_arena_lock() {
    // A buffer may be dropped while its thread ends.
    match PREEMPTION.try_with(Cell::take).ok().flatten() {
        Some((0, meanwhile)) => meanwhile(),
        Some((locks, meanwhile)) => PREEMPTION.set(Some((locks - 1, meanwhile))),
        None => {}
    }
}

/// Makes every thread that this one tries to start fail to, or ends that.
pub fn refuse_threads(refuse: bool) {
    crate::sync::threads::REFUSE_THREADS.set(refuse);
}

/// Makes a CPU context's queues put work off as `seed` decides, to widen races.
pub fn schedule_adversarially(ctx: &impl Hooked, seed: u64) {
    ctx.schedule_adversarially(seed);
}

/// Stops a CPU stream before its next piece of work, until the result is dropped.
pub fn pause(stream: &impl Hooked) -> Pause {
    Pause(Some(stream.pause()))
}

/// Keeps a stream paused.
#[must_use]
pub struct Pause(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|resume| resume());
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pause")
    }
}
