//! A timeline's queue, which goes back to the driver when the program drops the stream.
//!
//! The timeline can live on for long, in the stamps of memory that the stream used and as the home
//! of memory that was made on it. That memory may even start more work, as `to_vec` does. So the
//! queue is *closed*, with an event after its last work, and for each later use a new one is opened
//! behind that event. Nothing above can tell, but by the time that it takes.

use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use memlane_core::Result;

use super::Timeline;
use crate::backend::{Gate, Queue, QueueId, StreamPriority, without_giving_way};
use crate::sync::Backoff;

/// About as long as another thread holds the lock to open or close the queue.
const SPIN_TIMEOUT: Duration = Duration::from_micros(20);

#[derive(Debug)]
pub(crate) struct LazyQueue {
    pub(crate) gate: Arc<Gate>,
    borrowed: bool,
    priority: StreamPriority,
    /// Read by whoever uses the queue, even while it waits. So it is only ever *tried* for writing.
    slot: RwLock<Option<Queue>>,
    /// Whether the program has dropped the stream.
    retired: AtomicBool,
    /// Whether someone has the driver's handle, and may go on using it even so.
    kept: AtomicBool,
}

impl LazyQueue {
    pub(super) fn new(queue: Queue) -> Self {
        Self {
            gate: Arc::clone(&queue.gate),
            borrowed: queue.is_borrowed(),
            priority: queue.priority,
            slot: RwLock::new(Some(queue)),
            retired: AtomicBool::new(false),
            kept: AtomicBool::new(false),
        }
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.borrowed
    }

    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    /// See [`Queue::check_not_captured`]. Only a borrowed queue can be, and that is never closed.
    pub(crate) fn check_not_captured(&self) -> Result<()> {
        if !self.borrowed {
            return Ok(());
        }
        self.read().iter().try_for_each(Queue::check_not_captured)
    }

    #[inline]
    fn read(&self) -> RwLockReadGuard<'_, Option<Queue>> {
        self.slot.read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps a timeline's queue open. Work that is put on it must be counted before this is dropped.
pub(crate) struct OpenQueue<'a> {
    queue: RwLockReadGuard<'a, Option<Queue>>,
    /// After `queue`, so that it drops once the lock is free.
    _closer: Closer<'a>,
}

struct Closer<'a>(&'a Timeline);

impl Deref for OpenQueue<'_> {
    type Target = Queue;

    #[inline]
    fn deref(&self) -> &Queue {
        self.queue.as_ref().expect("the queue was open when it was locked")
    }
}

impl Drop for Closer<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.queue.is_retired() {
            self.0.close();
        }
    }
}

impl Timeline {
    /// Fails only if the stream has been dropped, and no new queue can be made.
    #[inline]
    pub(crate) fn open(&self) -> Result<OpenQueue<'_>> {
        loop {
            match self.if_open() {
                Some(queue) => return Ok(queue),
                None => self.reopen()?,
            }
        }
    }

    #[inline]
    pub(super) fn if_open(&self) -> Option<OpenQueue<'_>> {
        let queue = self.queue.read();
        queue.is_some().then(|| OpenQueue { queue, _closer: Closer(self) })
    }

    /// The driver's handle. With `keep`, it stays valid for as long as the timeline lives.
    pub(crate) fn queue_id(&self, keep: bool) -> Result<QueueId> {
        if keep {
            self.queue.kept.store(true, SeqCst);
        }
        if self.queue.is_retired() {
            self.queue.gate.check_process()?;
        }
        Ok(self.open()?.id())
    }

    /// Says that the program has dropped the stream, so that its queue and its threads may end.
    pub(crate) fn retire(&self) {
        self.waiter.thread.retire();
        self.transfers.retire();
        if !self.queue.borrowed {
            self.queue.retired.store(true, SeqCst);
            self.close();
        }
    }

    #[cold]
    fn reopen(&self) -> Result<()> {
        // With no lock held, since caches may have to give way, which waits.
        let queue = Queue::with_priority(&self.queue.gate, self.queue.priority)?;
        let backoff = Backoff::new(SPIN_TIMEOUT);
        while self.queue.read().is_none() {
            let Ok(mut slot) = self.queue.slot.try_write() else {
                // Another thread is opening it, or is about to find it closed as we did.
                backoff.snooze();
                continue;
            };
            if slot.is_none() {
                if let Some(fence) = self.last_fence() {
                    without_giving_way(|| queue.wait_for(&fence))?;
                }
                *slot = Some(queue);
            }
            break;
        }
        Ok(())
    }

    /// Whoever is using the queue now tries again when done. Without its event the queue stays.
    #[cold]
    fn close(&self) {
        let Ok(mut slot) = self.queue.slot.try_write() else { return };
        // A cache that gave way would ask about this timeline's work, and so need the lock.
        let seal = |queue: &Queue| without_giving_way(|| self.seal(queue));
        let closed = slot.take_if(|queue| !self.queue.kept.load(SeqCst) && seal(queue).is_ok());
        drop(slot);
        drop(closed);
    }
}
