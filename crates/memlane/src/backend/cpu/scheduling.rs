//! Lets tests pause a queue, or make all queues lazy.

use std::sync::Arc;

use super::{Cpu, queue};
use crate::backend::QueueId;
use crate::backend::ext::Scheduling;
use crate::sync::Mutex;

impl Scheduling for Cpu {
    fn schedule_adversarially(&self, seed: u64) {
        let _ = self.machine.adversary.set(Mutex::new(seed));
    }

    unsafe fn pause(&self, id: QueueId) -> Box<dyn FnOnce() + Send + Sync> {
        // SAFETY: the queue is alive.
        let queue = Arc::clone(unsafe { queue(id) });
        queue.set_paused(true);
        Box::new(move || queue.set_paused(false))
    }
}
