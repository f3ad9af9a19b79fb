//! Putting a group to sleep and waking it. The caller lets only one of these run on a group at a time.
//!
//! Both work while the group is closed, when nothing else touches its memory. Both wait for their own
//! work before they return, whatever its outcome, so it need not be listed with the buffers.

use std::sync::Arc;

use memlane_core::{ErrorKind, Result};

use super::chunk::{self, Chunk};
use super::park::park;
use super::restore::{Restorer, scratch_bytes};
use crate::context::{Member, Residency, Stream};
use crate::memory::{Allocation, Backing, Part};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    Parked,
    Discarded,
}

/// A member's chunks. One that is missing wakes as zeros.
type HostCopy = Vec<Option<Chunk>>;

/// A member, for as long as a sleep or a wake works on it.
struct Held {
    /// Its bytes, as ordinary memory that needs no ticket.
    memory: Part<u8>,
    /// Goes back to the member at the end.
    copy: HostCopy,
    member: Arc<Member>,
}

impl Held {
    fn all(stream: &Stream, residency: &Residency) -> Vec<Self> {
        let hold = |member: Arc<Member>| {
            let alias = Allocation::new(stream, member.place, member.bytes, Backing::Nothing);
            let kept = member.copy.lock().take().and_then(|copy| copy.downcast().ok());
            let mut copy: HostCopy = kept.map_or_else(Vec::new, |copy| *copy);
            copy.resize_with(chunk::ranges(member.bytes).count(), || None);
            Self { memory: Part::new(alias, member.bytes), copy, member }
        };
        residency.members().into_iter().map(hold).collect()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        *self.member.copy.lock() = Some(Box::new(std::mem::take(&mut self.copy)));
    }
}

pub(super) fn drop_copies(residency: &Residency) {
    for member in residency.members() {
        let copy = member.copy.lock().take();
        drop(copy);
    }
}

pub(super) fn sleep(stream: &Stream, residency: &Residency, contents: Contents) -> Result<()> {
    if !residency.is_closed() {
        residency.close()?;
        if contents == Contents::Parked {
            park_written(stream, &mut Held::all(stream, residency))
                .inspect_err(|_| residency.open())?;
        }
    }
    if contents == Contents::Discarded {
        drop_copies(residency);
    }
    residency.members().iter().for_each(|member| member.note_asleep());
    // SAFETY: the group is closed, and both its work and ours have finished.
    unsafe { stream.shared().memory.unmap_arena(&residency.arena) }
}

/// Parks each chunk that has no copy, or may differ from it. After an error those have none.
fn park_written(stream: &Stream, members: &mut [Held]) -> Result<()> {
    let (mut sources, mut old, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for Held { memory, copy, member } in members {
        for (index, (chunk, range)) in copy.iter_mut().zip(chunk::ranges(member.bytes)).enumerate()
        {
            if chunk.is_none() || member.is_written(index) {
                sources.push(memory.span().part(range));
                old.push(chunk.take());
                places.push(chunk);
            }
        }
    }
    if sources.is_empty() {
        return Ok(());
    }
    let parked = park(stream, &sources, old);
    let finished = stream.timeline().synchronize();
    let chunks = finished.and(parked)?;
    places.into_iter().zip(chunks).for_each(|(place, chunk)| *place = Some(chunk));
    Ok(())
}

/// The group is asleep.
pub(super) fn wake(stream: &Stream, residency: &Residency) -> Result<()> {
    let mut members = Held::all(stream, residency);
    let started = map_and_restore(stream, residency, &mut members);
    // After an error, a copy may have run ahead that the stream never came to wait for.
    let waits =
        members.iter().map(|held| held.memory.allocation.tracker.wait(0..held.memory.len, true));
    let finished = waits.fold(stream.timeline().synchronize(), Result::and);
    if let Err(error) = finished.and(started) {
        // SAFETY: the group is closed, and our work has ended. What stays mapped stays counted.
        let _ = unsafe { stream.shared().memory.unmap_arena(&residency.arena) };
        return Err(error);
    }
    members.iter().for_each(|held| held.member.note_awake());
    drop(members);
    residency.open();
    Ok(())
}

/// Maps one member at a time, so that the next is mapped while the last is on its way.
fn map_and_restore(stream: &Stream, residency: &Residency, members: &mut [Held]) -> Result<()> {
    let (pool, arena) = (&stream.shared().memory, &*residency.arena);
    let mut room = pool.reserve_for_wake(arena)?;
    let scratch = scratch_bytes(&mut members.iter().flat_map(|held| held.copy.iter().flatten()));
    let mut restorer = Restorer::new(stream, scratch)?;
    restorer.copy_ahead()?;
    for Held { memory, copy, member } in members {
        let start = member.place.address();
        let mut map = || pool.map_missing(arena, start..start + member.bytes, &mut room);
        match map() {
            // The scratch buffer only makes it faster, so it gives way.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && restorer.has_scratch() => {
                restorer = Restorer::new(stream, 0)?;
                map()?;
            }
            outcome => outcome?,
        }
        for (chunk, range) in copy.iter().zip(chunk::ranges(member.bytes)) {
            let target = memory.span_mut().part(range);
            match chunk {
                Some(chunk) => restorer.restore_chunk(chunk, target)?,
                None => stream.fill_span(target, &[0])?,
            }
        }
    }
    drop(restorer);
    pool.map_arena(arena, room)
}
