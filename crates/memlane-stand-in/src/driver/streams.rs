//! Streams and events. A stream is a queue of work that nothing runs until someone asks for it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Instant;

use super::capture::Capture;
use super::devices::context_of;
use super::{INVALID_HANDLE, Locked, Object, Result, State, Status, Work, require};

/// The work that may wait on a stream before the next caller is held back.
const MAX_QUEUED: usize = 1024;
const NON_BLOCKING: u32 = 1;

/// A stream's key, and a count of the work put on it.
pub(super) type Point = (usize, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Created,
    /// It stays until its work has run.
    Destroyed,
    Legacy,
    PerThread,
}

pub(super) struct Stream {
    pub(super) card: usize,
    role: Role,
    /// Whether it and the legacy stream wait for each other.
    pub(super) blocking: bool,
    priority: i32,
    queue: VecDeque<Work>,
    finished: u64,
    /// When the work at the front was first tried.
    started: Option<Instant>,
    pub(super) capture: Option<Capture>,
}

impl Stream {
    fn new(card: usize, role: Role, blocking: bool) -> Self {
        let queue = VecDeque::new();
        Self { card, role, blocking, priority: 0, queue, finished: 0, started: None, capture: None }
    }

    pub(super) fn is_held(&self) -> bool {
        self.role == Role::Created
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.role == Role::Legacy
    }
}

impl State {
    /// The key of the stream that a handle names here. A default stream is made on first use.
    pub(super) fn stream(&mut self, handle: usize) -> Result<usize> {
        thread_local!(static PER_THREAD: Cell<usize> = const { Cell::new(0) });
        let (role, first) = match handle {
            0 | 1 => (Role::Legacy, 16),
            2 if PER_THREAD.get() != 0 => (Role::PerThread, PER_THREAD.get()),
            2 => (Role::PerThread, self.new_handle()),
            _ if self.streams.get(&handle).is_some_and(Stream::is_held) => return Ok(handle),
            _ => return Err(INVALID_HANDLE),
        };
        if role == Role::PerThread {
            PER_THREAD.set(first);
        }
        let card = self.current()?;
        self.streams.entry(first + card).or_insert_with(|| Stream::new(card, role, true));
        Ok(first + card)
    }

    pub(super) fn stream_mut(&mut self, key: usize) -> &mut Stream {
        self.streams.get_mut(&key).expect("the stream was found under this lock")
    }

    fn end(&self, key: usize) -> Point {
        let stream = &self.streams[&key];
        (key, stream.finished + stream.queue.len() as u64)
    }

    /// The ends of the chosen streams that have work.
    pub(super) fn ends(&self, is_chosen: impl Fn(&Stream) -> bool) -> Vec<Point> {
        let busy = self.streams.iter().filter(|(_, it)| !it.queue.is_empty() && is_chosen(it));
        busy.map(|(&key, _)| self.end(key)).collect()
    }

    /// Puts the waits between the legacy stream and the blocking ones on a stream, and returns its end.
    fn join_implicitly(&mut self, key: usize) -> Result<Point> {
        let Stream { card, role, blocking, .. } = self.streams[&key];
        if role == Role::Legacy {
            self.break_captures("the legacy stream", |on, capture| on == card && capture.blocking)?;
        }
        if blocking {
            let others = self.ends(|other| {
                other.card == card && other.blocking && other.is_legacy() != (role == Role::Legacy)
            });
            self.stream_mut(key).queue.extend(others.into_iter().map(Work::Wait));
        }
        Ok(self.end(key))
    }

    /// Runs a stream up to a point, and others as far as it waits for them. Returns whether it got
    /// there. After a fatal error, work is dropped.
    pub(super) fn advance(&mut self, (key, count): Point) -> bool {
        while let Some(stream) = self.streams.get_mut(&key).filter(|it| it.finished < count) {
            let Some(work) = stream.queue.pop_front() else { break };
            let (card, started) = (stream.card, *stream.started.get_or_insert_with(Instant::now));
            match self.check_health(card).and_then(|card| self.run(card, &work, started)) {
                Ok(true) => {}
                Ok(false) => {
                    self.stream_mut(key).queue.push_front(work);
                    return false;
                }
                Err(status) => self.cards[card].fatal = Some(status),
            }
            let stream = self.stream_mut(key);
            (stream.finished, stream.started) = (stream.finished + 1, None);
        }
        // Work that has started is off the queue, and a call further up is still running it.
        let is_idle = |it: &Stream| it.queue.is_empty() && it.started.is_none();
        if self.streams.get(&key).is_some_and(|it| it.role == Role::Destroyed && is_idle(it)) {
            self.streams.remove(&key);
        }
        true
    }

    /// An event's card, and the point that it was last recorded at.
    fn event(&mut self, handle: usize) -> Result<(usize, &mut Option<Point>)> {
        match self.objects.get_mut(&handle) {
            Some((card, Object::Event(point))) => Ok((*card, point)),
            _ => Err(INVALID_HANDLE),
        }
    }

    /// The card and the end of a stream that is to be waited for.
    fn awaited(&mut self, handle: usize) -> Result<(usize, Point)> {
        let key = self.stream(handle)?;
        if let Some(capture) = &mut self.stream_mut(key).capture {
            capture.is_broken = true;
            return Err(Status::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        Ok((self.streams[&key].card, self.join_implicitly(key)?))
    }

    fn poll(&mut self, card: usize, point: Option<Point>) -> Result {
        let is_done = point.is_none_or(|point| self.advance(point));
        self.check_health(card)?;
        require(is_done, Status::CUDA_ERROR_NOT_READY)
    }
}

impl Locked {
    /// Queues or captures the work that `make` gives for the stream's card.
    pub(super) fn submit(
        &mut self,
        handle: usize,
        make: impl FnOnce(&State, usize) -> Result<Work>,
    ) -> Result {
        let key = self.stream(handle)?;
        let work = make(self, self.check_health(self.streams[&key].card)?)?;
        if let Some(capture) = &mut self.stream_mut(key).capture {
            require(!capture.is_broken, Status::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)?;
            capture.work.push(work);
            return Ok(());
        }
        let (_, count) = self.join_implicitly(key)?;
        self.stream_mut(key).queue.push_back(work);
        self.wait(&[(key, count.saturating_sub(MAX_QUEUED as u64))]);
        Ok(())
    }

    /// Waits for a stream, and returns its card.
    pub(super) fn synchronize(&mut self, handle: usize) -> Result<usize> {
        let (card, end) = self.awaited(handle)?;
        self.wait(&[end]);
        self.check_health(card)
    }
}

export! {
    state;
    Safe cuStreamCreate(stream: &mut usize, flags: u32) {
        let card = state.check_health(state.current()?)?;
        *stream = state.new_handle();
        state.streams.insert(*stream, Stream::new(card, Role::Created, flags != NON_BLOCKING));
    }
    Safe cuStreamCreateWithPriority(stream: &mut usize, flags: u32, priority: i32) {
        let card = state.check_health(state.current()?)?;
        *stream = state.new_handle();
        let created = Stream::new(card, Role::Created, flags != NON_BLOCKING);
        state.streams.insert(*stream, Stream { priority: priority.clamp(-5, 0), ..created });
    }
    Safe cuStreamGetPriority(stream: usize, priority: &mut i32) {
        let key = state.stream(stream)?;
        *priority = state.streams[&key].priority;
    }
    Safe cuStreamDestroy_v2(stream: usize) {
        require(state.stream(stream)? == stream, INVALID_HANDLE)?;
        state.stream_mut(stream).role = Role::Destroyed;
        state.advance((stream, 0));
    }
    Safe cuStreamGetCtx(stream: usize, context: &mut usize) {
        let key = state.stream(stream)?;
        *context = context_of(state.streams[&key].card);
    }
    Safe cuStreamGetId(stream: usize, id: &mut usize) { *id = state.stream(stream)? }
    Wait cuStreamSynchronize(stream: usize) { state.synchronize(stream)?; }
    Barred cuStreamQuery(stream: usize) {
        let (card, end) = state.awaited(stream)?;
        state.poll(card, Some(end))?;
    }
    Safe cuStreamWaitEvent(stream: usize, event: usize, _: u32) {
        if let Some(point) = *state.event(event)?.1 {
            state.submit(stream, |_, _| Ok(Work::Wait(point)))?;
        }
    }

    Safe cuEventCreate(event: &mut usize, _: u32) { *event = state.create(Object::Event(None))? }
    Safe cuEventDestroy_v2(event: usize) { state.destroy(event)? }
    Safe cuEventRecord(event: usize, stream: usize) {
        let key = state.stream(stream)?;
        let card = state.check_health(state.streams[&key].card)?;
        require(state.event(event)?.0 == card, INVALID_HANDLE)?;
        let end = state.join_implicitly(key)?;
        *state.event(event)?.1 = Some(end);
    }
    Barred cuEventQuery(event: usize) {
        let (card, &mut point) = state.event(event)?;
        state.poll(card, point)?;
    }
    Wait cuEventSynchronize(event: usize) {
        let (card, &mut point) = state.event(event)?;
        state.wait(point.as_slice());
        state.check_health(card)?;
    }
}
