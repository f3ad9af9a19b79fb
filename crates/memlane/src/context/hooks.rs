//! Connects contexts and streams to the [test hooks](crate::testing).

use super::Stream;
use crate::backend::ext::Scheduling;
use crate::testing::{Hooked, Hooks};

fn scheduling(stream: &Stream) -> &dyn Scheduling {
    stream.shared().gate.backend().scheduling().expect("this hook is for the CPU backend")
}

impl<S: AsRef<Stream>> Hooked for S {
    fn hooks(&self) -> &Hooks {
        &self.as_ref().shared().gate.hooks
    }

    fn schedule_adversarially(&self, seed: u64) {
        scheduling(self.as_ref()).schedule_adversarially(seed);
    }

    fn pause(&self) -> Box<dyn FnOnce() + Send + Sync> {
        let stream = self.as_ref();
        let queue = stream.queue_id().expect("the stream has a queue");
        // SAFETY: the queue is of the stream's backend, and the stream keeps it alive.
        unsafe { scheduling(stream).pause(queue) }
    }
}
