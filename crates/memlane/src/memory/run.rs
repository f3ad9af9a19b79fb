//! Starting work on memory objects, with the rules that their kinds add to plain ordering.

use memlane_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::Span;
use crate::backend::Op;
use crate::lock::Lock;
use crate::order::{Access, Tracker, Work, submit};
use crate::stream::Stream;
use crate::threads;

/// Without addresses, the parts of a buffer are ordered as the whole. Rust's borrows do not keep two
/// threads from submitting different parts at once, so this does.
static PARTS: Lock<()> = Lock::new(());

/// What a piece of work does to a span.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(crate) span: Span<'a>,
    pub(crate) write: bool,
}

impl<'a> Span<'a> {
    #[inline]
    pub(crate) fn read(self) -> Operand<'a> {
        Operand { span: self, write: false }
    }

    #[inline]
    pub(crate) fn write(self) -> Operand<'a> {
        Operand { span: self, write: true }
    }
}

impl Stream {
    /// Lets `work` enqueue ops on `operands`, after all that they conflict with. `also` is kept
    /// alive by the work, as a module is. Work on borrowed memory has finished when this returns.
    ///
    /// Every operand is of this stream's [domain](crate::backend::Capabilities::domain).
    #[inline]
    pub(crate) fn run(
        &self,
        operands: &[Operand<'_>],
        also: Option<&Tracker>,
        work: Work<'_>,
    ) -> Result<()> {
        let driver = &self.shared().driver;
        driver.check()?;
        let also = also.map(|tracker| Access { tracker, range: 0..1, write: false });
        let is_plain = |Operand { span, .. }: &Operand<'_>| {
            span.bytes > 0 && span.allocation.mirror.is_none() && !span.allocation.borrowed
        };
        if !(driver.capabilities.addresses && operands.iter().all(is_plain)) {
            return self.run_with_rules(operands, also, work);
        }
        let accesses = operands.iter().map(|&Operand { span, write }| Access {
            tracker: &span.allocation.tracker,
            range: span.range(),
            write,
        });
        submit(&self.timeline(), accesses.chain(also), work)
    }

    /// [`Self::run`] where a kind of memory, or the backend, adds to plain ordering.
    #[inline(never)]
    fn run_with_rules(
        &self,
        operands: &[Operand<'_>],
        also: Option<Access<'_>>,
        work: Work<'_>,
    ) -> Result<()> {
        let driver = &self.shared().driver;
        let mut accesses = SmallVec::<[Access<'_>; 8]>::new();
        let (mut borrowed, mut partial) = (false, false);
        for &Operand { span, write } in operands.iter().filter(|operand| operand.span.bytes > 0) {
            let allocation = span.allocation;
            if let Some(mirror) = &allocation.mirror {
                mirror.for_device(allocation, self, write)?;
            }
            borrowed |= allocation.borrowed;
            let mut range = span.range();
            if !driver.capabilities.addresses {
                if !span.is_on_host() {
                    partial |= span.bytes < allocation.bytes;
                    range = 0..allocation.bytes;
                } else if !write && !allocation.is_pooled() {
                    // NVIDIA's OpenCL reads memory that it did not pin as the copy is enqueued.
                    allocation.tracker.wait(span.range(), false)?;
                }
            }
            accesses.push(Access { tracker: &allocation.tracker, range, write });
        }
        accesses.extend(also);
        if borrowed && !threads::may_wait() {
            let message =
                "a CPU kernel may not start work on borrowed memory, since it cannot wait";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }

        let timeline = self.timeline();
        let parts = partial.then(|| PARTS.lock());
        let outcome = submit(&timeline, accesses.iter().cloned(), work);
        drop(parts);
        if borrowed { outcome.and(timeline.synchronize()) } else { outcome }
    }

    /// Runs one op.
    ///
    /// # Safety
    /// The op keeps the [backend contract](crate::backend), and touches only `operands`, each in
    /// the way that it says. Those that it writes are borrowed mutably.
    #[inline]
    pub(crate) unsafe fn run_op(&self, operands: &[Operand<'_>], op: &Op<'_>) -> Result<()> {
        // SAFETY: the caller's promise, and `run` orders the op and keeps its memory alive.
        self.run(operands, None, &mut |queue| unsafe { queue.enqueue(op) })
    }

    /// Repeats `pattern`, whose length divides the span's, over `target`.
    ///
    /// # Safety
    /// The target is borrowed mutably, and belongs to this stream's context.
    pub(crate) unsafe fn fill_span(&self, target: Span<'_>, pattern: &[u8]) -> Result<()> {
        let driver = &self.shared().driver;
        if target.bytes == 0 {
            return driver.check();
        }
        if target.is_on_host() && !driver.capabilities.addresses {
            driver.check()?;
            // SAFETY: the caller's promise, and `host_ptr` has waited for the device.
            unsafe { crate::bytes::fill(target.host_ptr(true)?, target.bytes, pattern) };
            return Ok(());
        }
        let op = Op::Fill { target: target.place(), bytes: target.bytes, pattern };
        // SAFETY: the caller's promise.
        unsafe { self.run_op(&[target.write()], &op) }
    }
}
