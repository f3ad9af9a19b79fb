//! The timelines of dropped streams.
//!
//! A stamp keeps its timeline's queue alive until it is known to be done, and nobody synchronizes a
//! stream that is gone. So these are asked about whenever a new stream is made.

use std::sync::{Arc, Weak};

use super::Timeline;
use crate::lock::Lock;

#[derive(Default)]
pub(crate) struct Orphans(Lock<Vec<Weak<Timeline>>>);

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
