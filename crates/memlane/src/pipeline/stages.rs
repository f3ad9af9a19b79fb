//! Runs a pipeline's three stages at once.
//!
//! They are joined in a ring of channels. A stage that ends, for any reason, drops its ends of them:
//! the stages after it finish the chunks that they have, and those before it stop at their next.

use std::collections::VecDeque;
use std::panic;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, ScopedJoinHandle};

use memlane_core::{Error, Result};

use super::sink::{Computed, Drain, Leaving};
use super::source::Feed;
use super::window::Window;
use crate::context::Stream;
use crate::memory::DeviceBuffer;
use crate::sync::threads;
use crate::tracking::Site;

type Chunk = DeviceBuffer<u8>;
type Work<'a, E> = &'a mut dyn FnMut(Chunk) -> Result<Chunk, E>;

/// Returns the bytes that the sink took.
#[track_caller]
pub(super) fn run<E: From<Error> + Send>(
    stream: &Stream,
    mut feed: Feed<'_, E>,
    work: Work<'_, E>,
    mut drain: Drain<'_, E>,
    window: Window,
) -> Result<u64, E> {
    let mut compute = |chunk| -> Result<Computed, E> {
        Ok(Computed { result: work(chunk)?, work: stream.timeline().now_exactly() })
    };
    let site = &Site::current();
    let overlapped = thread::scope(|scope| {
        let (uploaded, chunks) = mpsc::channel();
        let (computed, results) = mpsc::channel();
        let (taken, vacancies) = mpsc::channel();
        let (feed, drain) = (&mut feed, &mut drain);
        // The sink's thread is first, since it does nothing until there is a result.
        let emptying = move || site.clone().run(|| empty(drain, results, taken));
        let sink = threads::spawn_scoped(scope, "sink", emptying).ok()?;
        let filling = move || site.clone().run(|| fill(feed, window, vacancies, uploaded));
        let source = threads::spawn_scoped(scope, "source", filling).ok()?;
        let worked = relay(chunks, &mut compute, computed);
        // A later stage was on an earlier chunk.
        Some(join(sink).and(worked).and(join(source)))
    });
    overlapped.unwrap_or_else(|| {
        while let Some(chunk) = feed.next()? {
            let leaving = drain.begin(compute(chunk)?)?;
            drain.end(leaving)?;
        }
        Ok(())
    })?;
    Ok(drain.close()?)
}

fn join<R>(thread: ScopedJoinHandle<'_, R>) -> R {
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

fn fill<E: From<Error>>(
    feed: &mut Feed<'_, E>,
    mut window: Window,
    vacancies: Receiver<usize>,
    uploaded: Sender<Chunk>,
) -> Result<(), E> {
    loop {
        // With room to go on, this still looks, so that a stopped pipeline reads no further.
        let news = match window.is_full() {
            true => vacancies.recv().map_err(Into::into),
            false => vacancies.try_recv(),
        };
        match news {
            Ok(bytes) => window.leave(bytes),
            Err(mpsc::TryRecvError::Disconnected) => return Ok(()),
            Err(mpsc::TryRecvError::Empty) => {
                if feed.next()?.is_none_or(|chunk| uploaded.send(chunk).is_err()) {
                    return Ok(());
                }
                window.enter();
            }
        }
    }
}

fn relay<E>(
    chunks: Receiver<Chunk>,
    compute: &mut dyn FnMut(Chunk) -> Result<Computed, E>,
    computed: Sender<Computed>,
) -> Result<(), E> {
    for chunk in chunks {
        if computed.send(compute(chunk)?).is_err() {
            break;
        }
    }
    Ok(())
}

fn empty<E: From<Error>>(
    drain: &mut Drain<'_, E>,
    results: Receiver<Computed>,
    taken: Sender<usize>,
) -> Result<(), E> {
    let (mut leaving, mut results, mut outcome) = (VecDeque::new(), Some(results), Ok(()));
    loop {
        // Downloads are queued before any is waited for, so that PCIe never idles between two.
        let next = results.as_ref().and_then(|results| match leaving.front() {
            None => results.recv().ok(),
            Some(oldest) if Leaving::has_arrived(oldest) => None,
            Some(_) => results.try_recv().ok(),
        });
        match next.map(|computed| drain.begin(computed)) {
            Some(Ok(begun)) => leaving.push_back(begun),
            Some(Err(error)) => (results, outcome) = (None, Err(error.into())),
            None => match leaving.pop_front() {
                Some(oldest) => _ = taken.send(drain.end(oldest)?),
                None => return outcome,
            },
        }
    }
}
