//! The timelines of dropped streams.
//!
//! A stamp keeps its timeline, and so its queue, alive until the work is known to be done. That is
//! usually learnt by synchronizing, but nobody synchronizes a stream that is gone. So these timelines are
//! polled whenever a new stream is made, which keeps their number from growing.

use std::sync::{Arc, Weak};

use super::Timeline;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct Orphans(Mutex<Vec<Weak<Timeline>>>);

impl Orphans {
    pub(crate) fn add(&self, timeline: &Arc<Timeline>) {
        self.0.lock().push(Arc::downgrade(timeline));
    }

    /// Finds out which have finished. Returns whether any had, while a stamp still held it.
    pub(crate) fn settle(&self) -> bool {
        let (mut orphans, mut any) = (std::mem::take(&mut *self.0.lock()), false);
        orphans.retain(|orphan| {
            orphan.upgrade().is_some_and(|timeline| {
                let done = timeline.now().poll().unwrap_or(false);
                any |= done;
                !done
            })
        });
        self.0.lock().append(&mut orphans);
        any
    }
}
