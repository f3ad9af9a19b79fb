//! Memory that is set aside until the work on it has finished.
//!
//! A stream finishes its work in order, so entries queue up behind one of the streams that they wait
//! for, and only the first of each queue is asked about. That keeps the cost for each entry constant,
//! however many there are.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use crate::order::{Pending, Stamp};

/// What a [`Waitlist`] holds.
pub(super) trait Waiting {
    fn bytes(&self) -> usize;
    fn pending(&self) -> &Pending;
}

#[derive(Debug)]
pub(super) struct Waitlist<T> {
    /// By the id of a timeline. None is empty.
    queues: Vec<(u64, VecDeque<T>)>,
    bytes: usize,
}

impl<T> Default for Waitlist<T> {
    fn default() -> Self {
        Self { queues: Vec::new(), bytes: 0 }
    }
}

fn awaited(entry: &impl Waiting, timeline: u64) -> Option<&Stamp> {
    entry.pending().iter().find(|stamp| stamp.timeline.id == timeline && !stamp.is_known_done())
}

impl<T: Waiting> Waitlist<T> {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Queues an entry behind a timeline that it waits for, other than `except`.
    pub(super) fn push(&mut self, entry: T, except: u64) {
        let unfinished = |stamp: &&Stamp| stamp.timeline.id != except && !stamp.is_known_done();
        let timeline = entry.pending().iter().find(unfinished).map_or(0, |it| it.timeline.id);
        self.bytes += entry.bytes();
        match self.queues.iter_mut().find(|(id, _)| *id == timeline) {
            Some((_, queue)) => queue.push_back(entry),
            None => self.queues.push((timeline, VecDeque::from([entry]))),
        }
    }

    /// The work that the first entry of each queue waits for.
    pub(super) fn next_stamps(&self) -> Vec<Stamp> {
        self.queues.iter().filter_map(|(id, queue)| awaited(&queue[0], *id).cloned()).collect()
    }

    /// Takes out the entries whose queue's timeline is known to be done with them. Others may not be.
    pub(super) fn pop_finished(&mut self) -> Vec<T> {
        self.pop_with(|id, queue, popped| {
            let finished = queue.iter().take_while(|&entry| awaited(entry, id).is_none()).count();
            popped.extend(queue.drain(..finished));
        })
    }

    pub(super) fn pop_all(&mut self) -> Vec<T> {
        self.pop_with(|_, queue, popped| popped.extend(queue.drain(..)))
    }

    /// Takes out what `wanted` picks among the `latest` entries of each queue.
    pub(super) fn pop_where(
        &mut self,
        latest: usize,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Vec<T> {
        self.pop_with(|_, queue, popped| {
            for index in (0..queue.len()).rev().take(latest) {
                if wanted(&queue[index]) {
                    popped.extend(queue.remove(index));
                }
            }
        })
    }

    fn pop_with(&mut self, mut pop: impl FnMut(u64, &mut VecDeque<T>, &mut Vec<T>)) -> Vec<T> {
        let mut popped = Vec::new();
        self.queues.retain_mut(|(id, queue)| {
            pop(*id, queue, &mut popped);
            !queue.is_empty()
        });
        self.bytes -= popped.iter().map(T::bytes).sum::<usize>();
        popped
    }
}

/// Asks the driver about each stamp, and returns whether any has finished.
pub(super) fn poll_each(stamps: Vec<Stamp>) -> bool {
    stamps.iter().filter(|stamp| stamp.poll().unwrap_or(false)).count() > 0
}
