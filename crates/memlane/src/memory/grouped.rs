//! Buffers that belong to a group, and the tickets that calls on them need.
//!
//! [`Stream::run`] takes a ticket for each submission, which is all that safety needs. A call that submits
//! several times takes one of its own, so that a sleep waits for it instead of cutting it short.

#![forbid(unsafe_code)]

use std::sync::Arc;

use memlane_core::Result;
use smallvec::SmallVec;

use super::{Allocation, Backing, Operand, Span};
use crate::backend::Space;
use crate::context::{Activity, Member, Stream, Ticket};
use crate::diagnostics::trace;
use crate::pool::{Arena, Block};

/// One for each group that a call uses.
type Tickets = SmallVec<[Ticket; 1]>;

impl Allocation {
    /// Memory for a [`DeviceBuffer`](super::DeviceBuffer), which joins `home` if that is a group.
    #[inline]
    pub(crate) fn for_buffer(home: &Stream, bytes: usize) -> Result<Self> {
        match home.residency() {
            None => Self::on_device(home, bytes),
            Some(_) => Self::in_group(home, bytes),
        }
    }

    #[inline(never)]
    fn in_group(home: &Stream, bytes: usize) -> Result<Self> {
        let (arena, _ticket) = home.arena_for_buffers(Activity::Submit)?;
        if bytes == 0 {
            return Ok(Self::empty(home, Space::Device));
        }
        Ok(Self::of_buffer_block(home, home.shared().memory.allocate(arena, bytes)?, bytes))
    }

    /// Takes over a block from [`Stream::arena_for_buffers`], whose ticket the caller still has.
    pub(crate) fn of_buffer_block(home: &Stream, mut block: Block, bytes: usize) -> Self {
        let Some(residency) = home.residency() else { return Self::of_block(home, block, bytes) };
        trace!(bytes, space = ?block.place.space, "allocation");
        residency.follow(&block.pending);
        let member = Member::new(home, residency, block.lease, block.place, bytes);
        let mut allocation = Self::new(home, block.place, bytes, Backing::Group(member));
        allocation.tracker.inherit(&mut block.pending, bytes);
        allocation
    }

    /// Fails if this is memory of a sleeping group, and else keeps its group, if any, awake.
    #[inline]
    pub(crate) fn ticket(&self, activity: Activity) -> Result<Option<Ticket>> {
        self.member().map(|member| self.enter(member, activity)).transpose()
    }

    fn enter(&self, member: &Arc<Member>, activity: Activity) -> Result<Ticket> {
        self.home.shared().gate.check_process()?;
        member.residency.enter(activity)
    }
}

impl Stream {
    /// Where device buffers come from. For a group that is not where its other memory does.
    pub(crate) fn arena_for_buffers(&self, activity: Activity) -> Result<(&Arena, Option<Ticket>)> {
        match self.residency() {
            Some(residency) => {
                self.shared().gate.check_process()?;
                Ok((&residency.arena, Some(residency.enter(activity)?)))
            }
            None => Ok((self.arena(), None)),
        }
    }
}

impl Span<'_> {
    /// As [`Allocation::ticket`].
    #[inline]
    pub(crate) fn ticket(self, activity: Activity) -> Result<Option<Ticket>> {
        self.allocation.ticket(activity)
    }
}

/// Enters the group of each operand that has one, and notes what is about to be written.
pub(crate) fn tickets<'a>(
    operands: impl IntoIterator<Item = Operand<'a>>,
    activity: Activity,
) -> Result<Tickets> {
    let mut tickets = Tickets::new();
    for Operand { span, write } in operands.into_iter().filter(|operand| operand.span.bytes > 0) {
        let Some(member) = span.allocation.member() else { continue };
        if !tickets.iter().any(|ticket| ticket.is_for(&member.residency)) {
            tickets.push(span.allocation.enter(member, activity)?);
        }
        if write {
            member.note_write(&span.range());
        }
    }
    Ok(tickets)
}
