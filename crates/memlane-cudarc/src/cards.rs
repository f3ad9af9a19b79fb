//! What is kept between calls: for each card, a memlane context and the streams seen so far.
//!
//! Nothing here keeps one of the application's cudarc objects alive. A memlane context does keep the
//! card's, and cudarc does not tell when its own is dropped, so a thread watches for that.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::Duration;
use std::{mem, ptr, thread};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES as USES_HOST_PAGE_TABLES;
use cudarc::driver::{CudaContext, CudaStream};
use memlane::{Context, Device, Error, ErrorKind, Result, Stream, interop};

use crate::error::from_cudarc;

/// A card goes once two looks, this far apart, have found it unused.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The null, legacy and per-thread streams have the handles up to this, and are never destroyed.
const LAST_BUILT_IN: usize = 2;

static KEPT: Mutex<Kept> = Mutex::new(Kept { cards: Vec::new(), watched: false });
/// Whether the process is exiting. The watcher holds it while it calls the driver, which must not
/// be torn down meanwhile.
static EXITING: Mutex<bool> = Mutex::new(false);

struct Kept {
    cards: Vec<Card>,
    watched: bool,
}

struct Card {
    ctx: Context,
    users: Vec<Weak<CudaContext>>,
    was_unused: bool,
    streams: Vec<Borrowed>,
    /// A stream of a `CudaContext` of our own that tracks no events.
    untracked: Arc<CudaStream>,
    /// Another of that context's, made on first use. See [`side_stream`].
    side: Option<Arc<CudaStream>>,
    /// Whether the driver copies pageable memory through a buffer of its own, and so has finished with it
    /// when its call returns. A card that shares the host's page tables may reach such memory later.
    buffers_pageable_memory: bool,
}

struct Borrowed {
    handle: usize,
    lender: Weak<CudaStream>,
    stream: Stream,
}

impl Borrowed {
    /// Whether the handle still names the same stream. The driver reuses those of destroyed ones.
    fn is_live(&self) -> bool {
        self.handle <= LAST_BUILT_IN || self.lender.strong_count() > 0
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Card {
    fn open(theirs: &CudaContext) -> Result<Self> {
        let ctx = Device::find(&format!("cuda:{}", theirs.ordinal()))?.create_context()?;
        if interop::raw_context(&ctx) != theirs.cu_ctx().cast() {
            let message = "memlane works only in a card's primary context: use `CudaContext::new`";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let ours = CudaContext::new(theirs.ordinal()).map_err(from_cudarc)?;
        // SAFETY: its slices are those of `lend_unordered` and `side_stream`, whose callers order their uses.
        unsafe { ours.disable_event_tracking() };
        let untracked = ours.default_stream();
        let buffers_pageable_memory = ours.attribute(USES_HOST_PAGE_TABLES) == Ok(0);
        let (users, streams, side) = (Vec::new(), Vec::new(), None);
        Ok(Self {
            ctx,
            users,
            was_unused: false,
            streams,
            untracked,
            side,
            buffers_pageable_memory,
        })
    }

    /// Whether it is unused now, and was at the last look.
    fn look(&mut self) -> bool {
        let unused = self.users.iter().all(|user| user.strong_count() == 0);
        mem::replace(&mut self.was_unused, unused) && unused
    }
}

fn with_card<R>(theirs: &Arc<CudaContext>, work: impl FnOnce(&mut Card) -> Result<R>) -> Result<R> {
    let mut kept = lock(&KEPT);
    let is_theirs = |card: &Card| card.untracked.context().cu_ctx() == theirs.cu_ctx();
    let index = match kept.cards.iter().position(is_theirs) {
        Some(index) => index,
        None => {
            kept.cards.push(Card::open(theirs)?);
            kept.cards.len() - 1
        }
    };
    // If no thread starts, the next call tries again.
    kept.watched = kept.watched || start_watching();
    let card = &mut kept.cards[index];
    card.was_unused = false;
    if !card.users.iter().any(|user| ptr::eq(user.as_ptr(), Arc::as_ptr(theirs))) {
        card.users.retain(|user| user.strong_count() > 0);
        card.users.push(Arc::downgrade(theirs));
    }
    work(card)
}

fn start_watching() -> bool {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn on_exit() {
        *lock(&EXITING) = true;
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler only sets a flag. It is registered after the driver's, so it runs first.
    HANDLER.call_once(|| _ = unsafe { atexit(on_exit) });
    thread::Builder::new().name("memlane-cudarc".to_owned()).spawn(watch).is_ok()
}

/// Drops unused cards, and ends with the last.
fn watch() {
    loop {
        thread::sleep(LOOK_EVERY);
        let mut kept = lock(&KEPT);
        let unused: Vec<Card> = kept.cards.extract_if(.., Card::look).collect();
        let go_on = !kept.cards.is_empty();
        kept.watched = go_on;
        drop(kept);
        if !unused.is_empty() {
            let exiting = lock(&EXITING);
            if *exiting { mem::forget(unused) } else { drop(unused) }
        }
        if !go_on {
            return;
        }
    }
}

/// `theirs` as a stream of the card's context. Use it only while `theirs` is borrowed.
pub(crate) fn stream_for(theirs: &Arc<CudaStream>) -> Result<Stream> {
    let handle = theirs.cu_stream();
    with_card(theirs.context(), |card| {
        card.streams.retain(Borrowed::is_live);
        if let Some(known) = card.streams.iter().find(|known| known.handle == handle.addr()) {
            return Ok(known.stream.clone());
        }
        // SAFETY: the result is used only by calls that borrow a `CudaStream` with this handle.
        let stream = unsafe { interop::borrow_stream(&card.ctx, handle.cast(), ()) }?;
        let lender = Arc::downgrade(theirs);
        card.streams.push(Borrowed { handle: handle.addr(), lender, stream: stream.clone() });
        Ok(stream)
    })
}

/// A stream on the card of `theirs` whose slices have no events.
pub(crate) fn untracked_stream(theirs: &Arc<CudaContext>) -> Result<Arc<CudaStream>> {
    with_card(theirs, |card| Ok(Arc::clone(&card.untracked)))
}

/// A stream on the card of `theirs` for `memlane-candle`'s short uploads, which all threads share. It waits
/// for no other stream. Give it only to cudarc's calls: this crate's would count its context as a user of the
/// card, and so keep that for ever.
///
/// # Safety
/// Its slices have no events, so the caller waits for it before another stream uses or frees one.
#[doc(hidden)]
pub unsafe fn side_stream(theirs: &Arc<CudaContext>) -> Result<Arc<CudaStream>> {
    with_card(theirs, |card| {
        let side = card.side.take().map_or_else(|| card.untracked.context().new_stream(), Ok);
        Ok(Arc::clone(card.side.insert(side.map_err(from_cudarc)?)))
    })
}

/// The card's [`context`], and whether its driver [buffers](Card::buffers_pageable_memory).
pub(crate) fn context_and_buffering(theirs: &Arc<CudaContext>) -> Result<(Context, bool)> {
    with_card(theirs, |card| Ok((card.ctx.clone(), card.buffers_pageable_memory)))
}

/// The memlane context that this crate's calls use on the card of `theirs`, for its staging
/// settings and its statistics. Settings last until the context is [released](release).
///
/// # Errors
/// `Unsupported` unless `theirs` is the card's primary context.
pub fn context(theirs: &Arc<CudaContext>) -> Result<Context> {
    with_card(theirs, |card| Ok(card.ctx.clone()))
}

/// Drops what this crate keeps for every card: pinned memory, threads, and references to the cards'
/// contexts. A later call makes them again.
///
/// Without this call, they go about two seconds after a card's last `CudaContext`.
pub fn release() {
    let cards = mem::take(&mut lock(&KEPT).cards);
    drop(cards);
}

/// Makes a stream of `ctx` that puts memlane's work on a cudarc stream, and keeps that alive.
///
/// ```no_run
/// use memlane::prelude::*;
///
/// let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let ctx = Device::find("cuda:0")?.create_context()?;
/// let stream = memlane_cudarc::borrow_stream(&ctx, &theirs)?;
/// let weights = DeviceBuffer::from_file(&stream, "weights.bin")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// `InvalidArgument` unless both are in the same card's primary context.
pub fn borrow_stream(ctx: &Context, theirs: &Arc<CudaStream>) -> Result<Stream> {
    if interop::raw_context(ctx) != theirs.context().cu_ctx().cast() {
        let message = format!(
            "the stream, on cuda:{}, is not in the driver context that memlane uses on {}",
            theirs.context().ordinal(),
            ctx.device(),
        );
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    // SAFETY: the handle is a stream of this context, and its owner is kept.
    unsafe { interop::borrow_stream(ctx, theirs.cu_stream().cast(), Arc::clone(theirs)) }
}
