//! A thread that loads tensors onto a card while the model works on earlier ones.
//!
//! It allocates and fills on a stream of its own, where it neither waits for the model's kernels nor
//! enters a graph that the model is capturing. Memory that is dropped early is freed on that stream,
//! behind its copies.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use candle_core::{CudaDevice, Result};
use memlane::checkpoint::TensorSlice;
use memlane::{Error, ErrorKind, Event, Stream, interop};

use super::load::load_at;
use crate::capture::Relaxed;
use crate::error::from_card;

/// With no job for this long, the thread is idle.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

/// The end of a job's copies, known once its files have been read.
type Outcome = Arc<OnceLock<memlane::Result<Event>>>;

/// Tensors that load together.
#[derive(Default)]
pub(super) struct Job {
    /// The job shares each memory until its copies are on the stream.
    loads: Vec<(TensorSlice, Arc<CudaSlice<u8>>)>,
    outcome: Outcome,
}

/// One tensor of a job.
pub(super) struct Loading {
    memory: Arc<CudaSlice<u8>>,
    outcome: Outcome,
}

impl Loading {
    /// Waits until the bytes of the whole job, which has been submitted, have arrived.
    pub(super) fn finish(self) -> Result<CudaSlice<u8>> {
        let end = self.outcome.wait().as_ref().map_err(Error::clone);
        end.and_then(Event::synchronize).map_err(from_card)?;
        Ok(Arc::into_inner(self.memory).expect("a job lets go of its memory before it ends"))
    }
}

/// Dropping it waits for every job, and returns freed memory to the card.
pub(super) struct Loader {
    stream: Arc<CudaStream>,
    /// `None` only while this is dropped.
    thread: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl Loader {
    /// It expects jobs of `bytes` in all. `on_idle` runs on the thread, and may drop `Loading`s.
    pub(super) fn start(
        card: &CudaDevice,
        bytes: usize,
        on_idle: impl Fn() + Send + 'static,
    ) -> Result<Self> {
        let theirs = Arc::clone(card.cuda_stream().context());
        // A new stream in candle's own `CudaContext` would turn on its waits for events.
        let context = CudaContext::new(theirs.ordinal()).w()?;
        // SAFETY: its slices are used on its one stream, and leave only when that work has finished.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().w()?;
        let (jobs, queue) = mpsc::channel();
        let own = Arc::clone(&stream);
        let work = move || {
            let _relaxed = Relaxed::in_context(own.context());
            let ours = memlane_cudarc::context(&theirs).and_then(|context| {
                // The first job is some way off, since the driver's first allocation takes milliseconds.
                interop::warm_up_staging(&context, bytes);
                memlane_cudarc::borrow_stream(&context, &own)
            });
            serve(&queue, &own, &ours, &on_idle);
        };
        let thread = thread::Builder::new().name("memlane-candle".to_owned()).spawn(work)?;
        Ok(Self { stream, thread: Some((jobs, thread)) })
    }

    /// Allocates for `slice`, and adds it to a job that must then be submitted to this loader.
    pub(super) fn add(&self, job: &mut Job, slice: TensorSlice) -> Result<Loading> {
        // SAFETY: the memory leaves its `Loading` only once every byte has been written.
        let memory = Arc::new(unsafe { self.stream.alloc(usize::try_from(slice.bytes())?) }.w()?);
        job.loads.push((slice, Arc::clone(&memory)));
        Ok(Loading { memory, outcome: Arc::clone(&job.outcome) })
    }

    pub(super) fn submit(&self, job: Job) {
        let (jobs, _) = self.thread.as_ref().expect("the loader is not being dropped");
        if let Err(unsent) = jobs.send(job) {
            let _ = unsent.0.outcome.set(Err(has_panicked()));
        }
    }

    /// For a thread that is about to free what this has allocated.
    pub(super) fn relax(&self) -> Relaxed {
        Relaxed::in_context(self.stream.context())
    }

    /// Waits for the frees so far.
    pub(super) fn settle(&self) {
        settle(&self.stream);
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            // A job's panic has been reported as its outcome.
            let _ = thread.join();
        }
    }
}

fn has_panicked() -> Error {
    Error::new(ErrorKind::Driver, "the loading thread panicked")
}

/// The driver's pool gives freed memory back to the card at a wait.
fn settle(stream: &CudaStream) {
    // A failure shows in the next job.
    let _ = stream.synchronize();
}

fn serve(
    queue: &Receiver<Job>,
    stream: &CudaStream,
    ours: &memlane::Result<Stream>,
    on_idle: &dyn Fn(),
) {
    loop {
        let next = match queue.recv_timeout(IDLE_TIMEOUT) {
            Err(RecvTimeoutError::Timeout) => {
                on_idle();
                settle(stream);
                queue.recv().ok()
            }
            next => next.ok(),
        };
        let Some(Job { loads, outcome }) = next else { return settle(stream) };
        let load = move || {
            let ours = ours.as_ref().map_err(Error::clone)?;
            let at =
                loads.iter().map(|(slice, memory)| (slice.clone(), memory.device_ptr(stream).0));
            // SAFETY: each memory is of its slice's size. It was allocated on this stream, and is
            // freed there unless the event has been waited for.
            unsafe { load_at(ours, at.collect()) }.and_then(|()| ours.record())
        };
        let end = panic::catch_unwind(AssertUnwindSafe(load));
        let _ = outcome.set(end.unwrap_or_else(|_| Err(has_panicked())));
    }
}
