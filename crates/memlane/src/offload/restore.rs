//! The way back to the device. All of it is enqueued at once, and needs no host thread after that.
//!
//! A packed chunk is smaller than its target, so the copy engine brings it into the target itself. That
//! happens on a second stream, which keeps PCIe busy however far the kernels lag, from one call to the
//! next too. The caller's stream then moves the chunk to a scratch buffer, and unpacks it from there.
//!
//! Without a scratch buffer the kernel reads the host's memory itself. That is a little slower and
//! occupies part of the device meanwhile, but it cannot run out of memory.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use memlane_core::{ErrorKind, Result};

use super::chunk::{self, Chunk};
use crate::backend::Op;
use crate::backend::codec::Pass;
use crate::context::Stream;
use crate::memory::{Allocation, Part, Span, SpanMut};

/// The kernel reads a smaller chunk itself, which saves more time than the copy engine would.
const MIN_COPIED: usize = 1 << 20;

/// Restores chunks on one stream.
pub(super) struct Restorer {
    stream: Stream,
    scratch: Option<Part<u8>>,
    /// The stream that crosses PCIe. Without it, `stream` copies straight to the scratch buffer.
    ahead: Option<Arc<Stream>>,
}

/// The size of a scratch buffer that serves all of `chunks`. It is 0 if they have no use for one.
pub(super) fn scratch_bytes(chunks: &mut dyn Iterator<Item = &Chunk>) -> usize {
    let copied = chunks.filter(|chunk| chunk.is_packed && chunk.stored >= MIN_COPIED);
    copied.map(|chunk| chunk.stored).max().unwrap_or(0)
}

impl Restorer {
    /// Does without the scratch buffer if the device has no room for it.
    pub(super) fn new(stream: &Stream, scratch_bytes: usize) -> Result<Self> {
        let wanted = scratch_bytes > 0 && stream.shared().gate.capabilities.packs;
        let scratch = if wanted { if_room(temporary(stream, scratch_bytes))? } else { None };
        Ok(Self { stream: stream.clone(), scratch, ahead: None })
    }

    /// Lets copies run ahead of the stream. All work on the targets must be listed with them, as it is
    /// for memory of our own. Returns the stream that it uses, which later calls share while it lives.
    pub(super) fn copy_ahead(&mut self) -> Result<Option<Arc<Stream>>> {
        if self.scratch.is_some() {
            self.stream.timeline().queue.check_not_captured()?;
            self.ahead = if_room(companion(&self.stream))?;
        }
        Ok(self.ahead.clone())
    }

    pub(super) fn has_scratch(&self) -> bool {
        self.scratch.is_some()
    }

    /// Starts to restore `chunks`, which were parked from as many bytes as `target` has. That is
    /// linear memory of the stream's context.
    pub(super) fn restore(&mut self, chunks: &[Chunk], mut target: SpanMut<'_>) -> Result<()> {
        for (chunk, range) in chunks.iter().zip(chunk::ranges(target.len())) {
            self.restore_chunk(chunk, target.reborrow().part(range))?;
        }
        Ok(())
    }

    /// As [`Self::restore`], for one chunk.
    pub(super) fn restore_chunk(&mut self, chunk: &Chunk, mut target: SpanMut<'_>) -> Result<()> {
        let (stream, packed) = (&self.stream, chunk.span());
        if !chunk.is_packed {
            return stream.copy_span(packed, target);
        }
        let (capabilities, home) = (&stream.shared().gate.capabilities, packed.home());
        if !capabilities.packs {
            // The device that packed it must unpack it too.
            let mut plain = temporary(home, target.len())?;
            unpack(home, packed, plain.span_mut())?;
            return stream.copy_span(plain.span(), target);
        }
        let suits = |scratch: &&mut Part<u8>| (MIN_COPIED..=scratch.len).contains(&packed.bytes);
        if let Some(scratch) = self.scratch.as_mut().filter(suits) {
            let mut near = scratch.span_mut().part(0..packed.bytes);
            if let Some(ahead) = &self.ahead {
                let mut landed = target.reborrow().part(0..packed.bytes);
                ahead.copy_span(packed, landed.reborrow())?;
                stream.copy_span(landed.as_span(), near.reborrow())?;
            } else {
                stream.copy_span(packed, near.reborrow())?;
            }
            return unpack(stream, near.as_span(), target);
        }
        if capabilities.domain == home.shared().gate.capabilities.domain {
            home.shared().gate.check()?;
            return unpack(stream, packed, target);
        }
        let mut near = temporary(stream, packed.bytes)?;
        stream.copy_span(packed, near.span_mut())?;
        unpack(stream, near.span(), target)
    }
}

/// The stream that copies ahead of `stream`. Each has its own, so that one which is held up delays no other.
fn companion(stream: &Stream) -> Result<Arc<Stream>> {
    thread_local! {
        /// By the id of the timeline that they serve. Whoever restores with one keeps it alive.
        static COMPANIONS: RefCell<Vec<(u64, Weak<Stream>)>> = const { RefCell::new(Vec::new()) };
    }
    let id = stream.timeline().id;
    let find = |all: &RefCell<Vec<(u64, Weak<Stream>)>>| {
        all.borrow_mut().retain(|(_, companion)| companion.strong_count() > 0);
        all.borrow().iter().find(|(served, _)| *served == id)?.1.upgrade()
    };
    if let Ok(Some(found)) = COMPANIONS.try_with(find) {
        return Ok(found);
    }
    let made = Arc::new(stream.context().create_stream()?);
    let _ = COMPANIONS.try_with(|all| all.borrow_mut().push((id, Arc::downgrade(&made))));
    Ok(made)
}

fn if_room<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Device memory that holds whatever it held.
pub(super) fn temporary(stream: &Stream, bytes: usize) -> Result<Part<u8>> {
    Ok(Part::new(Allocation::on_device(stream, bytes)?, bytes))
}

/// `packed` is a packed chunk of the target's length, in memory that the stream's kernels can read.
fn unpack(stream: &Stream, packed: Span<'_>, target: SpanMut<'_>) -> Result<()> {
    let target = target.into_span();
    let (plain, bytes) = (target.place(), target.bytes);
    let op = Op::Codec { pass: Pass::Unpack, plain, bytes, packed: packed.place() };
    // SAFETY: only `park` writes chunks, so the table and the records agree. The target is ours alone.
    unsafe { stream.run_op(&[packed.read(), target.write()], &op) }?;
    if packed.is_on_host() {
        stream.shared().count_moved(true, target.is_on_host(), packed.bytes);
    }
    Ok(())
}
