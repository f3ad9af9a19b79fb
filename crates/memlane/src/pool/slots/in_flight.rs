//! The slots whose transfer has returned while the device still uses them.

#![forbid(unsafe_code)]

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::slabs::Extent;
use crate::order::Stamp;

/// A slot's memory, and the last work that used it.
pub(super) type Busy = (Extent, Stamp);

/// One timeline's slots, oldest first, which is the order in which they finish.
struct Lane {
    timeline: u64,
    slots: VecDeque<Busy>,
    bytes: usize,
}

impl Lane {
    fn pop(&mut self) -> Option<Busy> {
        self.slots.pop_front().inspect(|(extent, _)| self.bytes -= extent.len())
    }
}

#[derive(Default)]
pub(super) struct InFlight(Vec<Lane>);

impl InFlight {
    pub(super) fn push(&mut self, (extent, stamp): Busy) {
        let timeline = stamp.timeline.id;
        let at = self.0.iter().position(|lane| lane.timeline == timeline).unwrap_or_else(|| {
            self.0.retain(|lane| !lane.slots.is_empty());
            self.0.push(Lane { timeline, slots: VecDeque::new(), bytes: 0 });
            self.0.len() - 1
        });
        self.0[at].bytes += extent.len();
        self.0[at].slots.push_back((extent, stamp));
    }

    /// How many slots a timeline has, and their size.
    pub(super) fn on(&self, timeline: u64) -> (usize, usize) {
        let lane = self.0.iter().find(|lane| lane.timeline == timeline);
        lane.map_or((0, 0), |lane| (lane.slots.len(), lane.bytes))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|lane| lane.bytes).sum()
    }

    pub(super) fn take_oldest(&mut self, timeline: u64) -> Option<Busy> {
        self.0.iter_mut().find(|lane| lane.timeline == timeline)?.pop()
    }

    /// Takes from each timeline the slots before the first that is not done.
    pub(super) fn take_done(&mut self, is_done: impl Fn(&Stamp) -> bool) -> SmallVec<[Busy; 2]> {
        let mut done = SmallVec::new();
        for lane in &mut self.0 {
            while lane.slots.front().is_some_and(|(_, stamp)| is_done(stamp)) {
                done.extend(lane.pop());
            }
        }
        done
    }

    /// The stamp that each timeline passes next.
    pub(super) fn oldest_stamps(&self) -> SmallVec<[Stamp; 2]> {
        self.0.iter().filter_map(|lane| Some(lane.slots.front()?.1.clone())).collect()
    }

    pub(super) fn stamps(&self) -> Vec<Stamp> {
        self.0.iter().flat_map(|lane| &lane.slots).map(|(_, stamp)| stamp.clone()).collect()
    }
}
