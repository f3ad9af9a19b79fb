//! Starting work on memory objects.
//!
//! [`order::submit`](crate::order::submit) orders plain ranges. This adds what some memory needs besides:
//! a mirror is refreshed first, a group is kept awake, work on borrowed memory is waited for, and where a
//! backend cannot write parts of a buffer at once, each part counts as the whole.

use memlane_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::{Span, SpanMut, tickets};
use crate::backend::{Op, host_copy};
use crate::context::{Activity, Stream};
use crate::order::{Access, Tracker, Work, submit};
use crate::sync::Mutex;
use crate::sync::threads;

/// Without `disjoint_writes`, the parts of a buffer are ordered as the whole. Rust's borrows do not keep two
/// threads from submitting different parts at once, so this does.
static PARTS: Mutex<()> = Mutex::new(());

/// What a piece of work does to a span. It only decides the ordering, and gives no right to write.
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
    /// Lets `work` enqueue ops on `operands`, after all that they conflict with. `also` is the
    /// tracker of something else that must outlive the work, such as a kernel's module. Work on borrowed memory has finished when this returns.
    ///
    /// Every operand is of this stream's [domain](crate::backend::Capabilities::domain).
    #[inline]
    pub(crate) fn run(
        &self,
        operands: &[Operand<'_>],
        also: Option<&Tracker>,
        work: Work<'_>,
    ) -> Result<()> {
        let gate = &self.shared().gate;
        gate.check()?;
        if !gate.capabilities.bounded_queues {
            self.timeline().wait_for_room()?;
        }
        let also = also.map(|tracker| Access { tracker, range: 0..1, write: false });
        let is_plain = |Operand { span, .. }: &Operand<'_>| {
            let allocation = span.allocation;
            span.bytes > 0
                && allocation.mirror.is_none()
                && !allocation.borrowed
                && allocation.member().is_none()
        };
        let capabilities = &gate.capabilities;
        if !capabilities.disjoint_writes
            || capabilities.reads_registered_early
            || !operands.iter().all(is_plain)
        {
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
        let gate = &self.shared().gate;
        let mut accesses = SmallVec::<[Access<'_>; 8]>::new();
        let (mut borrowed, mut partial) = (false, false);
        for &Operand { span, write } in operands.iter().filter(|operand| operand.span.bytes > 0) {
            let allocation = span.allocation;
            if let Some(mirror) = &allocation.mirror {
                mirror.for_device(allocation, self, write)?;
            }
            borrowed |= allocation.borrowed;
            let mut range = span.range();
            if !span.is_on_host() && !gate.capabilities.disjoint_writes {
                partial |= span.bytes < allocation.bytes;
                range = 0..allocation.bytes;
            }
            let is_registered = span.is_on_host() && !allocation.is_pooled();
            if is_registered && !write && gate.capabilities.reads_registered_early {
                allocation.tracker.wait(span.range(), false)?;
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
        let tickets = tickets(operands.iter().copied(), Activity::Submit)?;
        let parts = partial.then(|| PARTS.lock());
        let outcome = submit(&timeline, accesses.iter().cloned(), work);
        drop(parts);
        tickets.into_iter().for_each(|ticket| ticket.finish(timeline.now()));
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

    /// The stream for work on `span`: this one, or for another context's memory that memory's own.
    #[inline]
    pub(crate) fn reaching<'a>(&'a self, span: Span<'a>) -> Result<&'a Self> {
        self.shared().gate.check()?;
        if self.shares_context_with(&span.allocation.home) {
            return Ok(self);
        }
        span.home().shared().gate.check().map(|()| span.home())
    }

    /// As [`Self::reaching`], for a span that is still to be used mutably.
    #[inline]
    pub(crate) fn reaching_mut<'a>(&'a self, span: &SpanMut<'a>) -> Result<&'a Self> {
        self.reaching(span.0)
    }

    /// Repeats `pattern` over `target`, which is a whole number of them.
    pub(crate) fn fill_span(&self, target: SpanMut<'_>, pattern: &[u8]) -> Result<()> {
        let target = target.into_span();
        let stream = self.reaching(target)?;
        if target.bytes == 0 {
            return Ok(());
        }
        assert!(target.bytes.is_multiple_of(pattern.len()));
        if target.is_on_host() && !stream.shared().gate.capabilities.queued_host_ops {
            // SAFETY: the target is ours alone, and `host_ptr` has waited for the device.
            unsafe { host_copy::fill(target.host_ptr(true)?, target.bytes, pattern) };
            return Ok(());
        }
        let op = Op::Fill { target: target.place(), bytes: target.bytes, pattern };
        // SAFETY: the op writes just the target, which is ours alone and of the stream's context.
        unsafe { stream.run_op(&[target.write()], &op) }
    }
}
