//! Streams that belong to another library.
//!
//! The owner may destroy such a stream as soon as our call returns. So an event is recorded with each
//! piece of our work, and a later wait for that work needs only the event.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use memlane_core::Result;

use crate::backend::ext::QueueScope;
use crate::backend::{Call, Gate, Queue, QueueId};
use crate::context::Context;
use crate::context::Stream;
use crate::order::Timeline;
use crate::sync::Mutex;

/// The driver's [handle](super) of the stream, valid for as long as `stream` lives.
///
/// memlane does not know of work that is put there directly. Start such work inside
/// [`lend`](super::lend) if it touches memlane's memory.
pub fn raw_stream(stream: &Stream) -> *mut c_void {
    ptr::with_exposed_provenance_mut(stream.queue_id().map_or(0, |queue| queue.0))
}

/// Makes a [`Stream`] of another library's stream or queue, which memlane never destroys.
///
/// CUDA's null, legacy and per-thread streams are accepted. `owner` is dropped with the last clone
/// of the result and the last memory made on it; pass `()` if there is nothing to keep alive.
/// While the stream is being captured, all work on it is refused.
///
/// ```
/// use memlane::interop::{borrow_stream, raw_stream};
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let theirs = ctx.create_stream()?; // stands in for another library's
/// // SAFETY: the owner keeps the stream alive.
/// let stream = unsafe { borrow_stream(&ctx, raw_stream(&theirs), theirs) }?;
/// assert_eq!(DeviceBuffer::from_slice(&stream, &[1, 2, 3])?.to_vec()?, [1, 2, 3]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// # Errors
/// `InvalidArgument` for a stream of another driver context or device, and for an OpenCL queue that
/// runs out of order.
///
/// # Safety
/// `handle` is a stream of the context's backend. It is live during this call, and during each one
/// that is given the result. On the CPU backend it came from [`raw_stream`].
#[doc(alias = "ExternalStream", alias = "cudaStreamPerThread", alias = "cudaStreamLegacy")]
pub unsafe fn borrow_stream(
    ctx: &Context,
    handle: *mut c_void,
    owner: impl Send + Sync + 'static,
) -> Result<Stream> {
    let (gate, id) = (&ctx.shared().gate, QueueId(handle.expose_provenance()));
    // SAFETY: the caller's promise.
    let scope = gate
        .call(Call::Query, |backend| unsafe { backend.foreign().check_queue(id, ctx.device()) })?;
    if scope == QueueScope::Thread {
        let threads = Threads { gate: Arc::clone(gate), id, known: Mutex::default() };
        let timeline = move || {
            let _kept = &owner;
            threads.timeline()
        };
        return Ok(Stream::per_thread(ctx, Box::new(timeline)));
    }
    // SAFETY: the caller's promise, and the queue was found to be in order and of this device.
    Ok(Stream::on_queue(ctx, unsafe { Queue::borrowed(gate, id) }, Some(Box::new(owner))))
}

/// The timelines of a handle that names a different queue on each thread.
struct Threads {
    gate: Arc<Gate>,
    id: QueueId,
    known: Mutex<Vec<Thread>>,
}

struct Thread {
    id: ThreadId,
    /// Dead once the thread has ended. `None` for one that came while it was ending: that entry
    /// stays, since a thread's timeline must not change in the middle of a call.
    life: Option<Weak<()>>,
    timeline: Arc<Timeline>,
}

impl Threads {
    fn timeline(&self) -> Arc<Timeline> {
        thread_local!(static LIFE: Arc<()> = Arc::new(()));
        let (id, life) = (thread::current().id(), LIFE.try_with(Arc::downgrade).ok());
        let mut known = self.known.lock();
        if let Some(thread) = known.iter_mut().find(|thread| thread.id == id) {
            thread.life = life;
            return Arc::clone(&thread.timeline);
        }
        known.retain(|thread| thread.life.as_ref().is_none_or(|life| life.strong_count() > 0));
        // SAFETY: every thread has this queue, and only this thread submits to the timeline.
        let timeline = Timeline::new(unsafe { Queue::borrowed(&self.gate, self.id) });
        known.push(Thread { id, life, timeline: Arc::clone(&timeline) });
        timeline
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Device;

    #[test]
    fn each_thread_keeps_one_timeline_and_ended_threads_are_forgotten() {
        let ctx = Device::find("cpu").unwrap().create_context().unwrap();
        let threads = Arc::new(Threads {
            gate: Arc::clone(&ctx.shared().gate),
            id: ctx.stream().queue_id().unwrap(),
            known: Mutex::default(),
        });
        let own = threads.timeline().id;
        for _ in 0..5 {
            let threads = Arc::clone(&threads);
            assert_ne!(thread::spawn(move || threads.timeline().id).join().unwrap(), own);
        }
        assert_eq!(threads.timeline().id, own);
        assert_eq!(threads.known.lock().len(), 2);
    }
}
