//! Control over when queues run, with which tests provoke races that timing would seldom show.

use crate::backend::QueueId;

pub(crate) trait Scheduling {
    /// From now on, work runs only once someone waits for it, or at moments that `seed` decides.
    fn schedule_adversarially(&self, seed: u64);
    /// Stops a queue before its next piece of work, until the result is called.
    unsafe fn pause(&self, queue: QueueId) -> Box<dyn FnOnce() + Send + Sync>;
}
