//! A timeline: a queue with a counter of the work put on it.
//!
//! Recording an event for each piece of work would double its cost, and most is never waited for. So
//! work is only counted, and an event (a *mark*) is recorded when someone needs to wait for a count.
//!
//! The counter is raised after enqueueing, and read before recording. An event therefore comes after all
//! the work up to the count that was read for it, whatever other threads do, so submitting needs no lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use memlane_core::{Error, ErrorKind, Result};

use super::backlog::Backlog;
use super::lazy_queue::LazyQueue;
use super::waiter::Waiter;
use crate::backend::{Fence, Queue, Waiting};
use crate::sync::Mutex;
use crate::sync::SerialQueue;

/// After another stream has needed an event, this many submissions record one at once. An event
/// that is recorded late also covers later work, which would stop two streams from overlapping.
const EAGER_SUBMISSIONS: u64 = 1024;
/// The most events kept. Losing an old one only makes a wait longer than it need be.
const MAX_MARKS: usize = 128;
/// The most streams whose waits are remembered. Losing one only repeats a wait.
const MAX_SEEN: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Mark {
    pub(super) count: u64,
    fence: Arc<Fence>,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    /// Unique in the process, and never 0.
    pub(crate) id: u64,
    pub(crate) queue: LazyQueue,
    submitted: AtomicU64,
    /// The highest count known to have finished.
    completed: AtomicU64,
    eager_until: AtomicU64,
    /// In order of count.
    marks: Mutex<VecDeque<Mark>>,
    /// For other timelines, the highest count that this queue already waits for.
    seen: Mutex<VecDeque<(u64, u64)>>,
    pub(super) backlog: Backlog,
    pub(crate) waiter: Waiter,
    /// Runs the transfers that do not block their caller.
    pub(crate) transfers: SerialQueue,
}

impl Timeline {
    pub(crate) fn new(queue: Queue) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            // A borrowed queue may be gone by the time an event is needed.
            eager_until: AtomicU64::new(if queue.is_borrowed() { u64::MAX } else { 0 }),
            queue: LazyQueue::new(queue),
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            marks: Mutex::default(),
            seen: Mutex::default(),
            backlog: Backlog::default(),
            waiter: Waiter::new(),
            transfers: SerialQueue::new("transfer"),
        })
    }

    /// Counts an event of the program's, or a wait for one. Like work it takes room in the queue,
    /// and a queue that is opened later must follow it.
    pub(crate) fn count_event(&self) {
        // On a borrowed queue every count needs an event of ours.
        if !self.queue.is_borrowed() {
            self.submitted.fetch_add(1, AcqRel);
        }
    }

    /// Counts work that has just been enqueued, and returns its count.
    #[inline]
    pub(super) fn advance(&self) -> u64 {
        let count = self.submitted.fetch_add(1, AcqRel) + 1;
        if count <= self.eager_until.load(Relaxed) {
            self.mark_eagerly();
        }
        count
    }

    fn mark_eagerly(&self) {
        // A queue of our own can record later instead.
        if self.mark().is_err()
            && self.queue.is_borrowed()
            && let Err(cause) = self.synchronize()
        {
            let message = format!("work on a borrowed stream can no longer be followed: {cause}");
            self.queue.gate.note(Error::new(ErrorKind::DeviceLost, message));
        }
    }

    /// The stamp that covers everything submitted so far.
    pub(crate) fn now(self: &Arc<Self>) -> Stamp {
        Stamp { timeline: Arc::clone(self), count: self.submitted.load(Acquire) }
    }

    /// Like [`Self::now`], with an event, so that waiting for it waits for nothing later.
    pub(crate) fn now_exactly(self: &Arc<Self>) -> Stamp {
        let stamp = self.now();
        // Without the event a wait is longer, and reports whatever is wrong.
        let _ = self.mark_covering(stamp.count);
        stamp
    }

    #[inline]
    pub(super) fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    #[inline]
    pub(crate) fn completed(&self) -> u64 {
        self.completed.load(Acquire)
    }

    /// Whether `queue`, this timeline's, is sure to have nothing left to do. It asks the driver nothing.
    #[inline]
    pub(crate) fn is_known_idle(&self, queue: &Queue) -> bool {
        queue.has_only_ops() && self.completed() >= self.submitted.load(Acquire)
    }

    /// Whether a blocking copy has just waited for all that is on the queue. It answers `true` only once.
    #[inline]
    pub(crate) fn was_just_waited_for(&self) -> bool {
        self.if_open().is_some_and(|queue| queue.take_blocking_copy() && self.is_known_idle(&queue))
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let count = self.submitted.load(Acquire);
        match self.if_open() {
            Some(queue) => queue.synchronize()?,
            None => self.last_fence().map_or(Ok(()), |fence| fence.synchronize())?,
        }
        self.complete(count);
        Ok(())
    }

    #[inline]
    fn complete(&self, count: u64) {
        // Not `fetch_max`, which ThreadSanitizer cannot see, so it would report ordered work as racing.
        let _ =
            self.completed.fetch_update(AcqRel, Acquire, |known| (count > known).then_some(count));
        // No later mark will sweep these out, and on OpenCL an event keeps its queue alive.
        if self.queue.is_retired() {
            self.marks.lock().retain(|mark| mark.count > count);
        }
    }

    /// Readies `queue` to be closed: an event follows all its unfinished work.
    pub(super) fn seal(&self, queue: &Queue) -> Result<()> {
        match self.find(self.submitted())? {
            Found::Complete => self.marks.lock().clear(),
            Found::Mark(_) => {}
            Found::Nothing => drop(self.mark_on(queue)?),
        }
        // That event need not follow a wait that no work came after.
        self.seen.lock().clear();
        Ok(())
    }

    /// The event that a closed queue was sealed with, unless it is known to have passed.
    pub(super) fn last_fence(&self) -> Option<Arc<Fence>> {
        let marks = self.marks.lock();
        marks.back().filter(|mark| mark.count > self.completed()).map(|it| Arc::clone(&it.fence))
    }

    pub(super) fn wait_for_mark(&self, mark: &Mark) -> Result<()> {
        mark.fence.synchronize().map(|()| self.complete(mark.count))
    }

    pub(super) fn mark(&self) -> Result<Mark> {
        self.mark_on(&*self.open()?)
    }

    fn mark_on(&self, queue: &Queue) -> Result<Mark> {
        let count = self.submitted.load(Acquire);
        let fence = Arc::new(queue.record(Waiting::Scheduled)?);
        let mark = Mark { count, fence };
        let mut stale = smallvec::SmallVec::<[Mark; 4]>::new();
        let mut marks = self.marks.lock();
        let at = marks.partition_point(|other| other.count <= count);
        marks.insert(at, mark.clone());
        while marks.len() > MAX_MARKS
            || marks.front().is_some_and(|old| old.count <= self.completed())
        {
            stale.extend(marks.pop_front());
        }
        drop(marks);
        Ok(mark)
    }

    /// What is known of `count`, without recording.
    fn find(&self, count: u64) -> Result<Found> {
        let marks = self.marks.lock();
        if count <= self.completed() {
            return Ok(Found::Complete);
        }
        if let Some(mark) = marks.get(marks.partition_point(|mark| mark.count < count)) {
            return Ok(Found::Mark(mark.clone()));
        }
        // On a borrowed queue, a count has no event only while it is being submitted, when the
        // queue is alive, or after the failure above.
        if self.queue.is_borrowed() {
            self.queue.gate.check()?;
        }
        Ok(Found::Nothing)
    }

    /// The earliest event that covers `count`, recorded now if need be; `None` if it has finished.
    fn mark_covering(&self, count: u64) -> Result<Option<Mark>> {
        match self.find(count)? {
            Found::Complete => Ok(None),
            Found::Mark(mark) => Ok(Some(mark)),
            Found::Nothing => self.mark().map(Some),
        }
    }

    /// Holds this queue's later work back until `stamp` has finished.
    pub(crate) fn wait_for(&self, stamp: &Stamp) -> Result<()> {
        let other = &*stamp.timeline;
        let covers = |&(id, count): &(u64, u64)| id == other.id && count >= stamp.count;
        if other.id == self.id || self.seen.lock().iter().any(covers) {
            return Ok(());
        }
        let Some(mark) = other.mark_covering(stamp.count)? else {
            return Ok(());
        };
        other.eager_until.fetch_max(other.submitted.load(Relaxed) + EAGER_SUBMISSIONS, Relaxed);
        let queue = self.open()?;
        queue.wait_for(&mark.fence)?;
        let mut seen = self.seen.lock();
        seen.retain(|&(id, _)| id != other.id);
        seen.push_front((other.id, mark.count));
        seen.truncate(MAX_SEEN);
        Ok(())
    }

    /// Like [`Self::wait_for`], where the work's result is not needed. So its failure, in a context
    /// that fails alone, does not spread to this one.
    pub(super) fn wait_for_end(&self, stamp: &Stamp) -> Result<()> {
        let (ours, theirs) = (&self.queue.gate, &stamp.timeline.queue.gate);
        if !theirs.capabilities.fails_alone || Arc::ptr_eq(ours, theirs) {
            return self.wait_for(stamp);
        }
        // The wait is not remembered, since it cannot stand in for one that needs the result.
        match stamp.timeline.mark_covering(stamp.count) {
            Ok(None) => Ok(()),
            Ok(Some(mark)) if ours.capabilities.domain == theirs.capabilities.domain => {
                self.open()?.wait_for_end(&mark.fence)
            }
            _ => stamp.wait_for_end(),
        }
    }
}

enum Found {
    Complete,
    Mark(Mark),
    Nothing,
}

/// A point on a timeline.
#[derive(Clone, Debug)]
pub(crate) struct Stamp {
    pub(crate) timeline: Arc<Timeline>,
    pub(super) count: u64,
}

impl Stamp {
    /// Whether the work is known to have finished. It asks the driver nothing.
    #[inline]
    pub(crate) fn is_known_done(&self) -> bool {
        self.count <= self.timeline.completed()
    }

    /// Asks the driver whether the work has finished.
    pub(crate) fn poll(&self) -> Result<bool> {
        if let Some(mark) = self.timeline.mark_covering(self.count)?
            && mark.fence.is_passed()?
        {
            self.timeline.complete(mark.count);
        }
        Ok(self.is_known_done())
    }

    /// Blocks until the work has finished.
    pub(crate) fn wait(&self) -> Result<()> {
        match self.timeline.find(self.count)? {
            Found::Complete => Ok(()),
            Found::Mark(mark) => self.timeline.wait_for_mark(&mark),
            Found::Nothing => self.timeline.synchronize(),
        }
    }

    /// Blocks until the work can touch memory no more, which in a context that fails alone it also
    /// cannot once it has failed.
    pub(crate) fn wait_for_end(&self) -> Result<()> {
        let queue = &self.timeline.queue;
        // On a borrowed queue the error may be that the work could not be waited for.
        let has_ended = queue.gate.capabilities.fails_alone && !queue.is_borrowed();
        match self.wait() {
            Err(error) if has_ended && error.kind() == ErrorKind::DeviceLost => Ok(()),
            outcome => outcome,
        }
    }

    /// Notes that the caller, having taken this stamp, submitted work and saw the queue finish it. If more
    /// has been counted meanwhile, the order is unknown and nothing is noted.
    #[inline]
    pub(crate) fn confirm_next_if_alone(&self) {
        if self.timeline.submitted.load(Acquire) == self.count + 1 {
            self.timeline.complete(self.count + 1);
        }
    }

    /// Notes that the caller saw an event finish which was recorded after this stamp was taken.
    pub(crate) fn confirm(&self) {
        self.timeline.complete(self.count);
    }
}
