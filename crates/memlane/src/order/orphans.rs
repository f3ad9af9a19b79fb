//! The timelines of streams that were dropped with unfinished work.
//!
//! Memory keeps a stamp until the work is known to be done. That is usually learnt by synchronizing,
//! but nobody synchronizes a stream that is gone. So these timelines are polled whenever a new stream
//! is made, which keeps the stamps in long-lived memory from piling up.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::Timeline;
use crate::sync::Mutex;

/// One round of polling ends at this many busy timelines, so that its cost does not grow with them.
const MAX_BUSY: usize = 4;

#[derive(Default)]
pub(crate) struct Orphans(Mutex<VecDeque<Weak<Timeline>>>);

impl Orphans {
    pub(crate) fn add(&self, timeline: &Arc<Timeline>) {
        if !timeline.now().is_known_done() {
            self.0.lock().push_back(Arc::downgrade(timeline));
        }
    }

    /// Finds out which have finished. Returns whether any had, while a stamp still held it.
    pub(crate) fn settle(&self) -> bool {
        let (mut busy, mut any) = (Vec::new(), false);
        while busy.len() < MAX_BUSY {
            let Some(orphan) = self.0.lock().pop_front() else { break };
            match orphan.upgrade().map(|timeline| timeline.now().poll()) {
                Some(Ok(true)) => any = true,
                Some(_) => busy.push(orphan),
                None => {}
            }
        }
        self.0.lock().extend(busy);
        any
    }
}
