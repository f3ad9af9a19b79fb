//! The way back to the device. All of it is enqueued at once, and needs no host thread after that.
//!
//! The copy engine brings a packed chunk into a buffer on the device, and a kernel unpacks it from there.
//! With a ring of such buffers, and a second stream for the copies, PCIe stays busy while kernels run.
//! Without any buffer the kernel reads the host's memory itself. That is a little slower and occupies
//! part of the device meanwhile, but it cannot run out of memory.

use memlane_core::{ErrorKind, Result};

use super::chunk::{self, Chunk};
use crate::backend::Op;
use crate::backend::codec::Pass;
use crate::context::Stream;
use crate::memory::{Allocation, Part, Span, SpanMut};

/// The most buffers in the ring.
const RING: usize = 3;
/// The kernel reads a smaller chunk itself, which saves more time than the copy engine would.
const MIN_BUFFERED: usize = 1 << 20;
/// Fewer packed bytes than this do not repay the making of a second stream.
const MIN_OVERLAPPED: usize = 64 << 20;

/// Restores chunks on one stream.
pub(super) struct Restorer {
    stream: Stream,
    /// The stream that fills the ring. It is `stream` itself unless there are several buffers.
    copies: Stream,
    /// The one that was used longest ago comes first.
    ring: Vec<Part<u8>>,
}

/// The buffers that would serve some chunks best.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RingSize {
    buffers: usize,
    each: usize,
}

impl RingSize {
    pub(super) fn of(chunks: &mut dyn Iterator<Item = &Chunk>) -> Self {
        let (mut total, mut each) = (0, 0);
        for chunk in chunks.filter(|chunk| chunk.is_packed && chunk.stored >= MIN_BUFFERED) {
            (total, each) = (total + chunk.stored, each.max(chunk.stored));
        }
        Self { buffers: if total < MIN_OVERLAPPED { total.min(1) } else { RING }, each }
    }

    /// As many of the buffers as `bytes` hold.
    pub(super) fn within(self, bytes: usize) -> Self {
        Self { buffers: self.buffers.min(bytes / self.each.max(1)), ..self }
    }

    pub(super) fn bytes(self) -> usize {
        self.buffers * self.each
    }
}

impl Restorer {
    /// Takes as much of the ring as the device has room for.
    pub(super) fn new(stream: &Stream, size: RingSize) -> Result<Self> {
        let mut ring = Vec::new();
        let buffers = if stream.shared().gate.capabilities.packs { size.buffers } else { 0 };
        while ring.len() < buffers {
            match Allocation::on_device(stream, size.each) {
                Ok(buffer) => ring.push(Part::new(buffer, size.each)),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => break,
                Err(error) => return Err(error),
            }
        }
        let copies = match (ring.len() > 1).then(|| stream.context().create_stream()) {
            Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
            Some(Ok(copies)) => copies,
            _ => stream.clone(),
        };
        Ok(Self { stream: stream.clone(), copies, ring })
    }

    /// Starts to restore `chunks`, which were parked from as many bytes as `target` has. That is
    /// linear memory of the stream's context.
    pub(super) fn restore(&mut self, chunks: &[Chunk], mut target: SpanMut<'_>) -> Result<()> {
        for (chunk, range) in chunks.iter().zip(chunk::ranges(target.len())) {
            let target = target.reborrow().part(range);
            match chunk.is_packed {
                true => self.restore_packed(chunk.span(), target)?,
                false => self.stream.copy_span(chunk.span(), target)?,
            }
        }
        Ok(())
    }

    fn restore_packed(&mut self, packed: Span<'_>, target: SpanMut<'_>) -> Result<()> {
        let (stream, home) = (&self.stream, packed.home());
        let capabilities = &stream.shared().gate.capabilities;
        if !capabilities.packs {
            // The device that packed it must unpack it too.
            let mut plain = temporary(home, target.len())?;
            unpack(home, packed, plain.span_mut())?;
            return stream.copy_span(plain.span(), target);
        }
        if let Some(buffer) = self.ring.first_mut().filter(|_| packed.bytes >= MIN_BUFFERED) {
            self.copies.copy_span(packed, buffer.span_mut().part(0..packed.bytes))?;
            let outcome = unpack(stream, buffer.span().part(0..packed.bytes), target);
            self.ring.rotate_left(1);
            return outcome;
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

impl Drop for Restorer {
    fn drop(&mut self) {
        // The stream has waited for every copy, so a write here stands for them. The pool then finds only
        // this stream's work on the buffers, and can hand them out again at once.
        if self.copies != self.stream {
            for buffer in &self.ring {
                let _ = self.stream.run(&[buffer.span().write()], None, &mut |_| Ok(()));
            }
        }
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
