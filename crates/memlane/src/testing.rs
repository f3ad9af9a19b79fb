//! Hooks for memlane's own tests. They may change in any release.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use crate::backend::Call;
use crate::backend::cpu::{self, Cpu, CpuQueue};
use crate::backend::hooks::Fault;
pub use crate::backend::hooks::Safeguard;
use crate::lock::Lock;
use crate::{Context, Stream};

/// The calls of one kind that the context has made since it was first counted or given a fault.
pub fn count(ctx: &Context, call: Call) -> u64 {
    ctx.shared().driver.hooks.count(call)
}

/// The queues that the context has made and not yet destroyed.
pub fn open_queues(ctx: &Context) -> usize {
    ctx.shared().driver.hooks.open_queues.load(Relaxed)
}

/// Lets `skip` calls of one kind, or of any for `None`, succeed, and fails the next `times`.
pub fn fail(ctx: &Context, call: Option<Call>, skip: u64, times: u64) {
    let fault = (times > 0).then_some(Fault { call, skip, times });
    ctx.shared().driver.hooks.replace_fault(fault);
}

/// Ends the fault, and returns whether it had failures left.
pub fn clear_fault(ctx: &Context) -> bool {
    ctx.shared().driver.hooks.replace_fault(None).is_some()
}

/// Switches a safeguard off for good, which makes the context unsound.
pub fn disable(ctx: &Context, safeguard: Safeguard) {
    ctx.shared().driver.hooks.disable(safeguard);
}

/// Makes new managed memory a host copy and a device copy, whatever the device can do.
pub fn force_mirrors(ctx: &Context, force: bool) {
    ctx.shared().driver.hooks.force_mirrors.store(force, Relaxed);
}

/// Makes every thread that this one tries to start fail to, or ends that.
pub fn refuse_threads(refuse: bool) {
    crate::threads::REFUSE_THREADS.set(refuse);
}

/// Makes a CPU context's queues put work off as `seed` decides, to widen races.
pub fn schedule_adversarially(ctx: &Context, seed: u64) {
    let _ = as_cpu(ctx.stream()).machine.adversary.set(Lock::new(seed));
}

/// Stops a CPU stream before its next piece of work, until the result is dropped.
pub fn pause(stream: &Stream) -> Pause {
    as_cpu(stream);
    let timeline = stream.timeline();
    // SAFETY: the queue is the CPU backend's, and the timeline keeps it alive.
    let queue = Arc::clone(unsafe { cpu::queue(timeline.queue.id()) });
    queue.set_paused(true);
    Pause(queue)
}

fn as_cpu(stream: &Stream) -> &Cpu {
    let backend: &dyn Any = stream.shared().driver.backend();
    backend.downcast_ref().expect("this hook is for the CPU backend")
}

/// Keeps a stream paused.
#[must_use]
pub struct Pause(Arc<CpuQueue>);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.set_paused(false);
    }
}

impl std::fmt::Debug for Pause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pause")
    }
}
