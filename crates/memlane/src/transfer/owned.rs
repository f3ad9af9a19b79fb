//! Transfers that own both their sides, and run on a thread of their stream.
//!
//! The future only fetches the result. The memory is with the thread until then, so dropping or
//! forgetting the future frees nothing that is in use.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Condvar};
use std::task::{self, Poll, Waker};

use bytemuck::Pod;
use memlane_core::{Error, ErrorKind, Result};

use super::{FileLoader, FileRange, check_lengths};
use crate::backend::Driver;
use crate::event::Event;
use crate::lock::Lock;
use crate::memory::{DeviceBuffer, Source, Target};
use crate::stream::Stream;
use crate::threads;

type Outcome<V> = Result<V, TransferError<V>>;

thread_local! {
    /// The timeline whose transfers this thread runs, or 0.
    static SERVING: Cell<u64> = const { Cell::new(0) };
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
/// ```compile_fail,E0597
/// # use memlane::prelude::*;
/// # let ctx = Context::new().unwrap();
/// let mut data = [0_u8; 8];
/// let transfer = ctx.stream().download_async(DeviceBuffer::<u8>::zeros(&ctx, 8), &mut data);
/// ```
#[must_use = "the transfer runs anyway, but its memory and any error are lost"]
pub struct Transfer<V>(Stage<V>);

enum Stage<V> {
    Refused(TransferError<V>),
    Started(Arc<Driver>, Arc<Mailbox<V>>),
    Fetched,
}

struct Mailbox<V> {
    contents: Lock<Contents<V>>,
    filled: Condvar,
    /// The timeline whose thread fills it, and so may not wait for it.
    timeline: u64,
}

struct Contents<V> {
    /// An `Err` is a panic of the user's code, which goes on in whoever fetches it.
    outcome: Option<std::thread::Result<Outcome<V>>>,
    waker: Option<Waker>,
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
        let checked = check_lengths(source.as_ref().len(), target.len());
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
        let checked = check_lengths(source.len(), target.as_mut().len());
        self.start_with((source, target), checked, |stream, (source, target)| {
            stream.download(source, target.as_mut())
        })
    }

    /// Starts `work` on `sides`, which come back whether it fails or not.
    fn start_with<V: Send + 'static>(
        &self,
        mut sides: V,
        checked: Result<()>,
        work: fn(&Self, &mut V) -> Result<()>,
    ) -> Transfer<V> {
        if let Err(error) = checked {
            return Transfer(Stage::Refused(TransferError { error, sides: Some(sides) }));
        }
        self.start(move |stream| match stream.and_then(|stream| work(&stream, &mut sides)) {
            Ok(()) => Ok(sides),
            Err(error) => Err(TransferError { error, sides: Some(sides) }),
        })
    }

    /// Calls `work` on the stream's thread with a stream to use, or here with the reason why not.
    fn start<V: Send + 'static>(
        &self,
        work: impl FnOnce(Result<Self>) -> Outcome<V> + Send + 'static,
    ) -> Transfer<V> {
        let driver = &self.shared().driver;
        let refuse =
            |outcome: Outcome<V>| Transfer(outcome.err().map_or(Stage::Fetched, Stage::Refused));
        // A borrowed or per-thread queue is out of the thread's reach, so it follows on a new one.
        let is_own = self.or_own() == self;
        let after = match driver.check().and_then(|()| (!is_own).then(|| self.record()).transpose())
        {
            Ok(after) => after,
            Err(error) => return refuse(work(Err(error))),
        };
        let (stream, timeline) = (self.or_own().clone(), self.timeline());
        let mut inbox = match timeline.transfers.inbox() {
            Ok(inbox) => inbox,
            Err(error) => return refuse(work(Err(error))),
        };
        let contents = Lock::new(Contents { outcome: None, waker: None });
        let mailbox = Arc::new(Mailbox { contents, filled: Condvar::new(), timeline: timeline.id });
        let sender = Arc::clone(&mailbox);
        inbox.push(Box::new(move || {
            SERVING.set(sender.timeline);
            sender.fill(panic::catch_unwind(AssertUnwindSafe(|| work(stream.following(after)))));
        }));
        Transfer(Stage::Started(Arc::clone(driver), mailbox))
    }

    /// This stream, or with an event a new one that waits for it.
    fn following(self, event: Option<Event>) -> Result<Self> {
        let Some(event) = event else { return Ok(self) };
        let side = self.context().create_stream()?;
        side.wait_for(&event).map(|()| side)
    }
}

impl FileLoader<'static> {
    /// Like [`Self::load`], but returns at once. Progress is reported on the loading thread.
    pub fn load_async(self, path: impl AsRef<Path>) -> Transfer<DeviceBuffer<u8>> {
        let path = path.as_ref().to_owned();
        self.start(move |loader| loader.load(path))
    }

    /// Like [`Self::load_ranges`], but returns at once.
    pub fn load_ranges_async(self, ranges: &[FileRange]) -> Transfer<Vec<DeviceBuffer<u8>>> {
        let ranges = ranges.to_vec();
        self.start(move |loader| loader.load_ranges(&ranges))
    }

    fn start<V: Send + 'static>(
        mut self,
        load: impl FnOnce(&mut Self) -> Result<V> + Send + 'static,
    ) -> Transfer<V> {
        self.stream.clone().start(move |stream| {
            self.stream = stream.map_err(TransferError::alone)?;
            load(&mut self).map_err(TransferError::alone)
        })
    }
}

impl<V> Mailbox<V> {
    fn fill(&self, outcome: std::thread::Result<Outcome<V>>) {
        let mut contents = self.contents.lock();
        contents.outcome = Some(outcome);
        let waker = contents.waker.take();
        drop(contents);
        self.filled.notify_one();
        waker.into_iter().for_each(threads::wake);
    }

    /// Takes the outcome, or leaves `waker` in place of the last. No waker is dropped under the lock.
    fn fetch(&self, mut waker: Option<Waker>) -> Option<Outcome<V>> {
        let mut contents = self.contents.lock();
        let outcome = contents.outcome.take();
        if outcome.is_none() {
            mem::swap(&mut contents.waker, &mut waker);
        }
        drop(contents);
        outcome.map(|outcome| outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}

impl<V> Transfer<V> {
    /// Blocks until the transfer has ended, and returns what awaiting it gives.
    ///
    /// # Errors
    /// As for the transfer's blocking form, or `Io` if its thread could not start.
    pub fn wait(mut self) -> Result<V, TransferError<V>> {
        if let Stage::Started(driver, mailbox) = &self.0
            && !driver.is_forked()
            && threads::may_wait()
            && SERVING.get() != mailbox.timeline
        {
            drop(mailbox.contents.lock_when(&mailbox.filled, |inside| inside.outcome.is_some()));
        }
        self.fetch(None).unwrap_or_else(|| {
            let message = "a CPU kernel, a waker, or an earlier transfer of the same stream \
                           may not wait for a transfer";
            Err(TransferError::alone(Error::new(ErrorKind::InvalidArgument, message)))
        })
    }

    fn fetch(&mut self, waker: Option<Waker>) -> Option<Outcome<V>> {
        match mem::replace(&mut self.0, Stage::Fetched) {
            Stage::Refused(error) => Some(Err(error)),
            Stage::Started(driver, mailbox) => {
                if let Err(error) = driver.check_process() {
                    mem::forget(mailbox);
                    return Some(Err(TransferError::alone(error)));
                }
                let outcome = mailbox.fetch(waker);
                if outcome.is_none() {
                    self.0 = Stage::Started(driver, mailbox);
                }
                outcome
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
        self.get_mut().fetch(Some(cx.waker().clone())).map_or(Poll::Pending, Poll::Ready)
    }
}

// The value is never pinned.
impl<V> Unpin for Transfer<V> {}

impl<V> Drop for Transfer<V> {
    fn drop(&mut self) {
        // The task that waited is let go now, not when the transfer ends.
        if let Stage::Started(driver, mailbox) = &self.0
            && !driver.is_forked()
        {
            let waker = mailbox.contents.lock().waker.take();
            drop(waker);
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
    fn alone(error: Error) -> Self {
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
