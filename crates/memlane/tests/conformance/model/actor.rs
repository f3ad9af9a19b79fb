//! A thread's random choices, and the locks that it takes on the objects that it chooses.

use std::ops::Range;

use super::world::{Object, World};
use crate::harness::*;

/// One thread of a program.
pub(super) struct Actor<'a> {
    pub(super) world: &'a World,
    pub(super) random: Random,
}

impl Actor<'_> {
    pub(super) fn stream(&mut self) -> Stream {
        self.world.streams[self.random.below(self.world.streams.len())].lock().unwrap().clone()
    }

    pub(super) fn place(&mut self) -> usize {
        self.random.below(self.world.places.len())
    }

    /// Mostly short, and often the same, so that blocks are recycled. A few need several slots.
    pub(super) fn len(&mut self) -> usize {
        match self.random.below(200) {
            0 => self.random.below(scaled(200_000)),
            1..8 => self.random.below(scaled(20_000)),
            8..100 => self.random.below(600),
            _ => 256,
        }
    }

    pub(super) fn range(&mut self, object: &Object) -> Range<usize> {
        let len = object.expected.len();
        if self.random.below(3) == 0 { 0..len } else { self.random.range(len) }
    }

    /// Equally long ranges of two objects.
    pub(super) fn ranges(&mut self, source: &Object, target: &Object) -> [Range<usize>; 2] {
        let lens = [source.expected.len(), target.expected.len()];
        let len = self.range(if lens[0] < lens[1] { source } else { target }).len();
        lens.map(|most| {
            let start = self.random.below(most - len + 1);
            start..start + len
        })
    }

    pub(super) fn reading(
        &mut self,
        step: impl FnOnce(&mut Self, &Object) -> Outcome,
    ) -> Outcome<bool> {
        let place = self.world.places[self.place()].read().unwrap();
        place.as_ref().map_or(Ok(false), |object| step(self, object).map(|()| true))
    }

    pub(super) fn writing(
        &mut self,
        step: impl FnOnce(&mut Self, &mut Object) -> Outcome,
    ) -> Outcome<bool> {
        let mut place = self.world.places[self.place()].write().unwrap();
        place.as_mut().map_or(Ok(false), |object| step(self, object).map(|()| true))
    }

    pub(super) fn pairing(
        &mut self,
        step: impl FnOnce(&mut Self, &Object, &mut Object) -> Outcome,
    ) -> Outcome<bool> {
        let places = [self.place(), self.place()];
        self.pairing_at(places, step)
    }

    pub(super) fn pairing_at(
        &mut self,
        [from, to]: [usize; 2],
        step: impl FnOnce(&mut Self, &Object, &mut Object) -> Outcome,
    ) -> Outcome<bool> {
        let source = self.world.places[from].read().unwrap();
        // Never waiting for a second lock rules out a deadlock of the test's own making.
        let Ok(mut target) = self.world.places[to].try_write() else { return Ok(false) };
        let Some((source, target)) = source.as_ref().zip(target.as_mut()) else { return Ok(false) };
        step(self, source, target).map(|()| true)
    }

    /// Makes `None` of the lack of memory that a program with a limit expects.
    pub(super) fn if_room<T>(&self, outcome: memlane::Result<T>) -> Outcome<Option<T>> {
        match outcome {
            Err(error)
                if error.kind() == ErrorKind::OutOfMemory && self.world.program.limit.is_some() =>
            {
                Ok(None)
            }
            outcome => Ok(Some(outcome?)),
        }
    }

    pub(super) fn take(&mut self) -> Option<Object> {
        self.world.places[self.place()].write().unwrap().take()
    }

    pub(super) fn put(&mut self, object: Object) {
        let old = self.world.places[self.place()].write().unwrap().replace(object);
        drop(old);
    }
}
