//! Owners of queues and events. They keep their handles alive, which makes the calls on them safe.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use memlane_core::{Error, ErrorKind, Result};

use super::{Backend, BlockingCopy, Call, EventId, Gate, Op, QueueId, StreamPriority, Waiting};

/// A queue of work.
#[derive(Debug)]
pub(crate) struct Queue {
    pub(crate) gate: Arc<Gate>,
    id: QueueId,
    owned: bool,
    pub(crate) priority: StreamPriority,
    /// Whether it has only ever been given ops: its handle has not left, and it has waited for no event.
    has_only_ops: AtomicBool,
    /// Whether no event has been recorded since the last blocking copy began.
    is_unmarked: AtomicBool,
}

impl Queue {
    pub(crate) fn new(gate: &Arc<Gate>) -> Result<Self> {
        Self::with_priority(gate, StreamPriority::Normal)
    }

    pub(crate) fn with_priority(gate: &Arc<Gate>, priority: StreamPriority) -> Result<Self> {
        let id = gate.call(Call::Create, |backend| backend.create_queue(priority))?;
        #[cfg(feature = "unstable-testing")]
        gate.hooks.open_queues.fetch_add(1, Relaxed);
        Ok(Self {
            id,
            gate: Arc::clone(gate),
            owned: true,
            has_only_ops: true.into(),
            is_unmarked: false.into(),
            priority,
        })
    }

    /// Uses someone else's queue, and never destroys it.
    ///
    /// # Safety
    /// `id` is an in-order queue of this device whenever a method is called.
    pub(crate) unsafe fn borrowed(gate: &Arc<Gate>, id: QueueId) -> Self {
        Self {
            gate: Arc::clone(gate),
            id,
            owned: false,
            has_only_ops: false.into(),
            is_unmarked: false.into(),
            priority: StreamPriority::Normal,
        }
    }

    pub(crate) fn id(&self) -> QueueId {
        self.has_only_ops.store(false, Relaxed);
        self.id
    }

    /// Whether nothing but the ops that it was given can be holding it up.
    pub(crate) fn has_only_ops(&self) -> bool {
        self.has_only_ops.load(Relaxed)
    }

    /// Whether a blocking copy has begun since this was last asked, with no event after it.
    pub(crate) fn take_blocking_copy(&self) -> bool {
        self.is_unmarked.load(Relaxed) && self.is_unmarked.swap(false, Relaxed)
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        !self.owned
    }

    /// Fails if the queue's owner is capturing it. The graph would keep our addresses for ever.
    #[inline]
    pub(crate) fn check_not_captured(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        let ask = |backend: &dyn Backend| unsafe { backend.is_captured(self.id) };
        if self.owned || !self.gate.call(Call::Query, ask)? {
            return Ok(());
        }
        let message = "the stream is being captured, so its work cannot be ordered; \
                       only `lend_unordered` works during a capture";
        Err(Error::new(ErrorKind::InvalidArgument, message))
    }

    /// # Safety
    /// `op` keeps the [backend contract](super), and its memory stays alive, and free of
    /// conflicting use, until it has run.
    #[inline]
    pub(crate) unsafe fn enqueue(&self, op: &Op<'_>) -> Result<()> {
        // SAFETY: the queue is alive, and the caller vouches for the op.
        self.gate.call(Call::Enqueue, |backend| unsafe { backend.enqueue(self.id, op) })
    }

    pub(crate) fn record(&self, waiting: Waiting) -> Result<Fence> {
        // SAFETY: the queue is alive.
        let id =
            self.gate.call(Call::Record, |backend| unsafe { backend.record(self.id, waiting) })?;
        self.is_unmarked.store(false, Relaxed);
        Ok(Fence { gate: Arc::clone(&self.gate), id, waiting })
    }

    /// Holds later work back until `fence` is passed. A fence of another domain is waited for here.
    pub(crate) fn wait_for(&self, fence: &Fence) -> Result<()> {
        if fence.gate.capabilities.domain != self.gate.capabilities.domain {
            return fence.synchronize();
        }
        self.has_only_ops.store(false, Relaxed);
        // SAFETY: both handles are alive, and of one domain.
        self.gate.call(Call::WaitForEvent, |backend| unsafe {
            backend.wait_for_event(self.id, fence.id)
        })
    }

    /// See [`Backend::wait_for_end`]. The fence is of this queue's domain.
    pub(crate) fn wait_for_end(&self, fence: &Fence) -> Result<()> {
        assert_eq!(fence.gate.capabilities.domain, self.gate.capabilities.domain);
        self.has_only_ops.store(false, Relaxed);
        // SAFETY: both handles are alive, and of one domain.
        self.gate
            .call(Call::WaitForEvent, |backend| unsafe { backend.wait_for_end(self.id, fence.id) })
    }

    /// See [`Backend::copy_blocking`].
    ///
    /// # Safety
    /// Both sides are valid, and free of conflicting use, until this returns.
    #[inline]
    pub(crate) unsafe fn copy_blocking(&self, copy: &BlockingCopy) -> Result<bool> {
        self.is_unmarked.store(true, Relaxed);
        // SAFETY: the queue is alive, and the caller vouches for the copy.
        self.gate.call(Call::Enqueue, |backend| unsafe { backend.copy_blocking(self.id, copy) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        self.gate
            .call(Call::SynchronizeQueue, |backend| unsafe { backend.synchronize_queue(self.id) })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.owned {
            #[cfg(feature = "unstable-testing")]
            self.gate.hooks.open_queues.fetch_sub(1, Relaxed);
            // SAFETY: the queue is ours, and this is its last use. A failure leaks the handle.
            let _ =
                self.gate.call(Call::Release, |backend| unsafe { backend.destroy_queue(self.id) });
        }
    }
}

/// A recorded event.
#[derive(Debug)]
pub(crate) struct Fence {
    gate: Arc<Gate>,
    id: EventId,
    waiting: Waiting,
}

impl Fence {
    pub(crate) fn is_passed(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        self.gate.call(Call::Poll, |backend| unsafe { backend.is_complete(self.id) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.gate
            .call(Call::SynchronizeEvent, |backend| unsafe { backend.synchronize_event(self.id) })
    }

    /// Waits for both, and returns how long after `start` this one was passed.
    pub(crate) fn duration_since(&self, start: &Self) -> Result<Duration> {
        let refuse = |message| Err(Error::new(ErrorKind::InvalidArgument, message));
        let device = |it: &Self| (it.gate.capabilities.domain, it.gate.capabilities.index);
        if (self.waiting, start.waiting) != (Waiting::Timed, Waiting::Timed) {
            return refuse("only events from `record_timed` know their time");
        }
        if device(self) != device(start) {
            return refuse("the events are on different devices, which share no clock");
        }
        start.synchronize().and_then(|()| self.synchronize())?;
        // SAFETY: both events are alive, timed, complete, and of this device.
        self.gate.call(Call::Query, |backend| unsafe { backend.time_between(start.id, self.id) })
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and this is its last use. A failure leaks the handle.
        let _ = self
            .gate
            .call(Call::Release, |backend| unsafe { backend.destroy_event(self.id, self.waiting) });
    }
}
