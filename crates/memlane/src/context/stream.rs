//! A queue of work, with the arena that its allocations come from.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use memlane_core::Result;

use crate::backend::{Owner, Queue, QueueId, StreamPriority};
use crate::context::{Context, Residency, Shared};
use crate::order::Timeline;
use crate::pool::Arena;

/// Gives the calling thread's timeline, for a stream that is a different queue on each thread.
pub(crate) type TimelineOfThread = Box<dyn Fn() -> Arc<Timeline> + Send + Sync>;

/// A queue of work on a device. Its work runs in order, and can overlap that of other streams.
///
/// Memory orders itself: work on one stream waits for whatever other streams do to the same bytes,
/// if either side writes. Clones are the same stream, and any thread may use one. Dropping the last
/// does not wait: the work goes on, and memory that was made on the stream stays usable.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let (first, second) = (ctx.create_stream()?, ctx.create_stream()?);
/// let mut buffer = DeviceBuffer::<u32>::zeros(&first, 4);
/// first.upload(&[1, 2, 3, 4], &mut buffer)?;
/// second.fill(&mut buffer.view_mut(2..), 9)?; // waits for the upload
/// assert_eq!(buffer.to_vec()?, [1, 2, 9, 9]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "cudaStream_t", alias = "CUstream", alias = "cl_command_queue")]
pub struct Stream(Arc<Inner>, Option<Arc<Hold>>);

/// Keeps open the queue of a stream that the program made. The program's clones share one, and
/// memory, which can outlive the stream by far, has none.
struct Hold(Arc<Inner>);

struct Inner {
    timelines: Timelines,
    /// Set, before anyone else has the stream, if it is a group's.
    residency: OnceLock<Arc<Residency>>,
    /// Chosen at the first allocation, when that of a dropped stream may have become free.
    arena: OnceLock<Arc<Arena>>,
    shared: Arc<Shared>,
    /// `None` for the context's own stream.
    context: Option<Context>,
    retired: AtomicBool,
    /// Keeps a borrowed queue alive.
    _owner: Option<Owner>,
}

enum Timelines {
    One(Arc<Timeline>),
    PerThread(TimelineOfThread),
}

impl Stream {
    fn new(
        shared: Arc<Shared>,
        context: Option<Context>,
        timelines: Timelines,
        owner: Option<Owner>,
    ) -> Self {
        Self(
            Arc::new(Inner {
                timelines,
                residency: OnceLock::new(),
                arena: OnceLock::new(),
                shared,
                context,
                retired: false.into(),
                _owner: owner,
            }),
            None,
        )
    }

    /// A new context's own stream.
    pub(crate) fn first(shared: Arc<Shared>, queue: Queue) -> Self {
        Self::new(shared, None, Timelines::One(Timeline::new(queue)), None)
    }

    pub(crate) fn on_queue(ctx: &Context, queue: Queue, owner: Option<Owner>) -> Self {
        let shared = ctx.shared();
        if shared.orphans.settle() {
            shared.memory.unpark_idle();
            shared.pinned.unpark_idle();
        }
        let is_own = !queue.is_borrowed();
        let timelines = Timelines::One(Timeline::new(queue));
        let mut stream =
            Self::new(Arc::clone(&ctx.0.0.shared), Some(ctx.clone()), timelines, owner);
        stream.1 = is_own.then(|| Arc::new(Hold(Arc::clone(&stream.0))));
        stream
    }

    /// A new stream whose device buffers form a group.
    pub(crate) fn for_group(ctx: &Context) -> Result<(Self, Arc<Residency>)> {
        let stream = ctx.create_stream()?;
        let arena = ctx.shared().memory.create_group_arena(stream.timeline().id);
        let residency = Arc::new(Residency::new(arena.map_err(|it| it.context("making a group"))?));
        stream.0.residency.get_or_init(|| Arc::clone(&residency));
        Ok((stream, residency))
    }

    #[inline]
    pub(crate) fn residency(&self) -> Option<&Arc<Residency>> {
        self.0.residency.get()
    }

    /// The same stream, for memory to keep. It works as any clone does, but keeps no queue open.
    #[inline]
    pub(crate) fn for_memory(&self) -> Self {
        Self(Arc::clone(&self.0), None)
    }

    /// The driver's handle, which is valid for as long as `self` lives.
    pub(crate) fn queue_id(&self) -> Result<QueueId> {
        self.timeline().queue_id(self.1.is_none())
    }

    pub(crate) fn per_thread(ctx: &Context, timeline: TimelineOfThread) -> Self {
        Self::new(
            Arc::clone(&ctx.0.0.shared),
            Some(ctx.clone()),
            Timelines::PerThread(timeline),
            None,
        )
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    #[inline]
    pub(crate) fn arena(&self) -> &Arena {
        self.0.arena.get_or_init(|| {
            self.0.shared.memory.create_arena(match &self.0.timelines {
                Timelines::One(timeline) => timeline.id,
                Timelines::PerThread(_) => 0,
            })
        })
    }

    /// The timeline that this thread's work goes on.
    #[inline]
    pub(crate) fn timeline(&self) -> Cow<'_, Arc<Timeline>> {
        match &self.0.timelines {
            Timelines::One(timeline) => Cow::Borrowed(timeline),
            Timelines::PerThread(timeline) => Cow::Owned(timeline()),
        }
    }

    /// Whether other threads would reach another queue through this stream.
    pub(crate) fn is_per_thread(&self) -> bool {
        matches!(self.0.timelines, Timelines::PerThread(_))
    }

    /// A stream that any thread can use at any time: this one if we own its queue, and else the
    /// context's. A borrowed queue is promised to be alive only during calls that name it.
    pub(crate) fn or_own(&self) -> &Self {
        match (&self.0.timelines, &self.0.context) {
            (Timelines::One(timeline), _) if !timeline.queue.is_borrowed() => self,
            (_, context) => context.as_ref().map_or(self, Context::stream),
        }
    }

    #[inline]
    pub(crate) fn shares_context_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.shared, &other.0.shared)
    }

    /// The context that this stream belongs to.
    pub fn context(&self) -> Context {
        self.0.context.clone().unwrap_or_else(|| Context(self.clone()))
    }

    /// Blocks until all work on the stream has finished.
    ///
    /// # Errors
    /// `DeviceLost` if that work, or any before it in the context, failed fatally.
    #[doc(alias = "cudaStreamSynchronize", alias = "clFinish")]
    pub fn synchronize(&self) -> Result<()> {
        let shared = self.shared();
        shared.gate.check_process()?;
        // Programs synchronize after a short transfer, and a second wait would add a tenth to its time.
        let timeline = self.timeline();
        if !timeline.was_just_waited_for() {
            timeline.synchronize()?;
        }
        shared.gate.check()?;
        shared.memory.keep_within_bounds();
        shared.pinned.keep_within_bounds();
        Ok(())
    }
}

impl Context {
    /// Like [`Self::create_stream`], with a priority.
    ///
    /// # Errors
    /// Whatever the driver reports.
    #[doc(alias = "cudaStreamCreateWithPriority")]
    pub fn create_stream_with(&self, priority: StreamPriority) -> Result<Stream> {
        Ok(Stream::on_queue(self, Queue::with_priority(&self.shared().gate, priority)?, None))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.retire();
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.retire();
    }
}

impl Inner {
    /// Gives up, once, what only a stream in use needs.
    fn retire(&self) {
        if self.retired.swap(true, Relaxed) {
            return;
        }
        self.arena.get().inspect(|arena| arena.abandon());
        if let Timelines::One(timeline) = &self.timelines
            && !self.shared.gate.is_forked()
        {
            timeline.retire();
            self.shared.orphans.add(timeline);
        }
    }
}

// No user code runs while the state behind a stream is half changed.
impl UnwindSafe for Stream {}
impl RefUnwindSafe for Stream {}

impl AsRef<Self> for Stream {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Equal if one is a clone of the other.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.shared().device).finish_non_exhaustive()
    }
}
