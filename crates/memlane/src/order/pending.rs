//! The unfinished work on memory that has no owner: the latest stamp on each timeline.

use memlane_core::Result;
use smallvec::SmallVec;

use super::Stamp;

#[derive(Clone, Debug, Default)]
pub(crate) struct Pending(pub(super) SmallVec<[Stamp; 1]>);

impl Pending {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, stamp: Stamp) {
        if stamp.is_known_done() {
            return;
        }
        match self.0.iter_mut().find(|other| other.timeline.id == stamp.timeline.id) {
            Some(other) => other.count = other.count.max(stamp.count),
            None => self.0.push(stamp),
        }
    }

    /// Takes over all of `other`'s work.
    #[inline]
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        while let Some(stamp) = other.0.pop() {
            self.add(stamp);
        }
    }

    /// Forgets what is known to have finished.
    #[inline]
    pub(crate) fn prune(&mut self) {
        if !self.is_empty() {
            self.0.retain(|stamp| !stamp.is_known_done());
        }
    }

    /// Whether all of it is on the timeline `id`.
    #[inline]
    pub(crate) fn is_only_on(&self, id: u64) -> bool {
        self.0.iter().all(|stamp| stamp.timeline.id == id)
    }

    /// Asks the driver about the work on timelines other than `except`, and returns whether none
    /// is left. Work that cannot be asked about counts as unfinished.
    pub(crate) fn poll(&mut self, except: u64) -> bool {
        self.0.retain(|stamp| stamp.timeline.id == except || !stamp.poll().unwrap_or(false));
        self.is_only_on(except)
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(Stamp::wait)
    }
}
