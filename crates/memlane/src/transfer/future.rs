//! Transfers that own both their sides, and run on a thread of their stream.
//!
//! The future only fetches the result. The memory is with the thread until then, so dropping or
//! forgetting the future frees nothing that is in use.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::check_lengths;
use crate::backend::Gate;
use crate::context::Event;
use crate::context::{Activity, Stream, Ticket};
use crate::memory::{Source, Target};
use crate::sync::threads;
use crate::sync::{Oneshot, WakerKey};

pub(crate) type Outcome<V> = Result<V, TransferError<V>>;

thread_local! {
    /// The timeline whose transfers this thread runs, or 0.
    static SERVING: Cell<u64> = const { Cell::new(0) };
}

/// Whether this thread runs a stream's background transfers, so that others may wait their turn behind it.
pub(crate) fn is_background_thread() -> bool {
    SERVING.get() != 0
}

/// A transfer that runs in the background. Await it on any executor, or [`wait`](Self::wait) for it.
///
/// It starts without being polled, and ends when its blocking form would return. A stream's
/// transfers run one after another; [`Stream::synchronize`] does not wait for them. Dropping one
/// does not stop it: its memory is dropped when it ends.
///
/// ```
/// use memlane::prelude::*;
///
/// async fn round_trip(stream: &Stream, data: Vec<f32>) -> memlane::Result<Vec<f32>> {
///     let buffer = DeviceBuffer::try_zeros(stream, data.len())?;
///     let (mut data, buffer) = stream.upload_async(data, buffer).await?;
///     data.fill(0.0);
///     let (_buffer, data) = stream.download_async(buffer, data).await?;
///     Ok(data)
/// }
///
/// let ctx = Context::new()?;
/// assert_eq!(pollster::block_on(round_trip(ctx.stream(), vec![1.0, 2.0]))?, [1.0, 2.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
///
/// It cannot borrow, since forgetting it would end the borrow and not the transfer:
///
#[doc = refused! {
    "# use memlane::prelude::*;"
    "# let ctx = Context::new().unwrap();"
    "let mut data = [0_u8; 8];"
    => E0597 "let transfer = ctx.stream().download_async(DeviceBuffer::<u8>::zeros(&ctx, 8), &mut data);"
    => but not "let transfer = ctx.stream().download_async(DeviceBuffer::<u8>::zeros(&ctx, 8), data);";
}]
#[must_use = "the transfer runs anyway, but its memory and any error are lost"]
pub struct Transfer<V>(Stage<V>);

enum Stage<V> {
    Refused(TransferError<V>),
    Started(Started<V>),
    Fetched,
}

struct Started<V> {
    gate: Arc<Gate>,
    /// An `Err` is a panic of the user's code, which goes on in whoever fetches it.
    outcome: Arc<Oneshot<std::thread::Result<Outcome<V>>>>,
    key: Option<WakerKey>,
    /// The timeline whose thread runs the transfer, and so may not wait for it.
    timeline: u64,
}

impl Stream {
    /// Like [`Self::upload`], but returns at once. The future gives both sides back.
    ///
    /// The source is anything that owns a slice, such as a `Vec`, an `Arc<[T]>` or a mapped file.
    pub fn upload_async<T, S, D>(&self, source: S, target: D) -> Transfer<(S, D)>
    where
        T: Pod,
        S: AsRef<[T]> + Send + 'static,
        D: Target<T> + 'static,
    {
        let checked = check_lengths(source.as_ref().len(), target.len())
            .and_then(|()| target.span().ticket(Activity::Queued));
        self.start_with((source, target), checked, |stream, (source, target)| {
            stream.upload(source.as_ref(), target)
        })
    }

    /// Like [`Self::download`], but returns at once. The future gives both sides back.
    pub fn download_async<T, S, D>(&self, source: S, mut target: D) -> Transfer<(S, D)>
    where
        T: Pod,
        S: Source<T> + 'static,
        D: AsMut<[T]> + Send + 'static,
    {
        let checked = check_lengths(source.len(), target.as_mut().len())
            .and_then(|()| source.span().ticket(Activity::Queued));
        self.start_with((source, target), checked, |stream, (source, target)| {
            stream.download(source, target.as_mut())
        })
    }

    /// Starts `work` on `sides`, which come back whether it fails or not.
    fn start_with<V: Send + 'static>(
        &self,
        mut sides: V,
        checked: Result<Option<Ticket>>,
        work: fn(&Self, &mut V) -> Result<()>,
    ) -> Transfer<V> {
        let ticket = match checked {
            Ok(ticket) => ticket,
            Err(error) => {
                return Transfer(Stage::Refused(TransferError { error, sides: Some(sides) }));
            }
        };
        self.start(move |stream| {
            let _keeps_its_group_awake = ticket;
            match stream.and_then(|stream| work(&stream, &mut sides)) {
                Ok(()) => Ok(sides),
                Err(error) => Err(TransferError { error, sides: Some(sides) }),
            }
        })
    }

    /// Calls `work` on the stream's thread with a stream to use, or here with the reason why not.
    pub(crate) fn start<V: Send + 'static>(
        &self,
        work: impl FnOnce(Result<Self>) -> Outcome<V> + Send + 'static,
    ) -> Transfer<V> {
        let gate = &self.shared().gate;
        let refuse =
            |outcome: Outcome<V>| Transfer(outcome.err().map_or(Stage::Fetched, Stage::Refused));
        // A borrowed or per-thread queue is out of the thread's reach, so it follows on a new one.
        let is_own = self.or_own() == self;
        let after = match gate.check().and_then(|()| (!is_own).then(|| self.record()).transpose()) {
            Ok(after) => after,
            Err(error) => return refuse(work(Err(error))),
        };
        let (stream, timeline) = (self.or_own().clone(), self.timeline());
        let mut submitter = match timeline.transfers.submitter() {
            Ok(submitter) => submitter,
            Err(error) => return refuse(work(Err(error))),
        };
        let outcome = Arc::new(Oneshot::new());
        let (sender, timeline) = (Arc::clone(&outcome), timeline.id);
        submitter.push(Box::new(move || {
            SERVING.set(timeline);
            sender.set(panic::catch_unwind(AssertUnwindSafe(|| work(stream.following(after)))))();
        }));
        Transfer(Stage::Started(Started { gate: Arc::clone(gate), outcome, key: None, timeline }))
    }

    /// This stream, or with an event a new one that waits for it.
    fn following(self, event: Option<Event>) -> Result<Self> {
        let Some(event) = event else { return Ok(self) };
        let side = self.context().create_stream()?;
        side.wait_for(&event).map(|()| side)
    }
}

impl<V> Transfer<V> {
    /// Blocks until the transfer has ended, and returns what awaiting it gives.
    ///
    /// # Errors
    /// As for the transfer's blocking form, or `Io` if its thread could not start.
    pub fn wait(mut self) -> Result<V, TransferError<V>> {
        if let Stage::Started(started) = &self.0
            && !started.gate.is_forked()
            && threads::may_wait()
            && SERVING.get() != started.timeline
        {
            started.outcome.wait();
        }
        self.fetch(Waker::noop()).unwrap_or_else(|| {
            let message = "a CPU kernel, a waker, or an earlier transfer of the same stream \
                           may not wait for a transfer";
            Err(TransferError::alone(Error::new(ErrorKind::InvalidArgument, message)))
        })
    }

    fn fetch(&mut self, waker: &Waker) -> Option<Outcome<V>> {
        match mem::replace(&mut self.0, Stage::Fetched) {
            Stage::Refused(error) => Some(Err(error)),
            Stage::Started(mut started) => {
                if let Err(error) = started.gate.check_process() {
                    mem::forget(started.outcome);
                    return Some(Err(TransferError::alone(error)));
                }
                match started.outcome.poll(&mut started.key, waker, Option::take) {
                    Poll::Ready(Ok(outcome)) => Some(outcome),
                    Poll::Ready(Err(payload)) => panic::resume_unwind(payload),
                    Poll::Pending => {
                        self.0 = Stage::Started(started);
                        None
                    }
                }
            }
            Stage::Fetched => {
                let message = "this transfer has given its result already";
                Some(Err(TransferError::alone(Error::new(ErrorKind::InvalidArgument, message))))
            }
        }
    }
}

impl<V> Future for Transfer<V> {
    type Output = Result<V, TransferError<V>>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.get_mut().fetch(cx.waker()).map_or(Poll::Pending, Poll::Ready)
    }
}

// The value is never pinned.
impl<V> Unpin for Transfer<V> {}

impl<V> Drop for Transfer<V> {
    fn drop(&mut self) {
        // The task that waited is let go now, not when the transfer ends.
        if let Stage::Started(started) = &mut self.0
            && !started.gate.is_forked()
        {
            started.outcome.remove_waker(&mut started.key);
        }
    }
}

impl<V> fmt::Debug for Transfer<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").finish_non_exhaustive()
    }
}

/// Why a [`Transfer`] failed, with the memory that it was given. `?` turns it into an [`Error`].
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let short = DeviceBuffer::<i32>::zeros(&ctx, 2);
/// let failure = ctx.stream().upload_async(vec![1, 2, 3], short).wait().unwrap_err();
/// assert_eq!(failure.kind(), ErrorKind::LengthMismatch);
/// let (data, _short) = failure.into_inner().unwrap();
/// assert_eq!(data, [1, 2, 3]);
/// # Ok::<(), memlane::Error>(())
/// ```
pub struct TransferError<V> {
    error: Error,
    sides: Option<V>,
}

impl<V> TransferError<V> {
    pub(crate) fn alone(error: Error) -> Self {
        Self { error, sides: None }
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// The source and the target. A file load has none, and neither has a transfer whose end was
    /// not seen, as in a forked child.
    pub fn into_inner(self) -> Option<V> {
        self.sides
    }
}

impl<V> From<TransferError<V>> for Error {
    fn from(failure: TransferError<V>) -> Self {
        failure.error
    }
}

impl<V> fmt::Debug for TransferError<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<V> fmt::Display for TransferError<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<V> std::error::Error for TransferError<V> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
