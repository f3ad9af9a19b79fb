//! The unfinished work on memory that has no owner: the latest stamp on each timeline.

use memlane_core::Result;

use super::Stamp;

/// Every allocation and drop moves one, nearly always with one stamp or none, so it is kept small.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pending {
    /// `None` only if there are no others.
    first: Option<Stamp>,
    #[allow(clippy::box_collection, reason = "one word where a vector takes three")]
    others: Option<Box<Vec<Stamp>>>,
}

impl Pending {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.first.iter().chain(self.others.iter().flat_map(|others| others.iter()))
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Stamp> {
        self.others.as_mut().and_then(|others| others.pop()).or_else(|| self.first.take())
    }

    pub(crate) fn add(&mut self, stamp: Stamp) {
        if stamp.is_known_done() {
            return;
        }
        let Some(first) = &mut self.first else {
            self.first = Some(stamp);
            return;
        };
        let others = self.others.iter_mut().flat_map(|others| others.iter_mut());
        match std::iter::once(first).chain(others).find(|it| it.timeline.id == stamp.timeline.id) {
            Some(other) => other.count = other.count.max(stamp.count),
            None => self.others.get_or_insert_default().push(stamp),
        }
    }

    fn retain(&mut self, keep: impl Fn(&Stamp) -> bool) {
        if let Some(others) = &mut self.others {
            others.retain(&keep);
        }
        if self.first.take_if(|first| !keep(first)).is_some() {
            self.first = self.pop();
        }
    }

    /// Takes over all of `other`'s work.
    #[inline]
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        while let Some(stamp) = other.pop() {
            self.add(stamp);
        }
    }

    /// Forgets what is known to have finished.
    #[inline]
    pub(crate) fn prune(&mut self) {
        if !self.is_empty() {
            self.retain(|stamp| !stamp.is_known_done());
        }
    }

    /// Whether all of it is on the timeline `id`.
    #[inline]
    pub(crate) fn is_only_on(&self, id: u64) -> bool {
        self.is_empty() || self.iter().all(|stamp| stamp.timeline.id == id)
    }

    /// Asks the driver about the work on timelines other than `except`, and returns whether none
    /// is left. Work that cannot be asked about counts as unfinished.
    pub(crate) fn poll(&mut self, except: u64) -> bool {
        self.retain(|stamp| stamp.timeline.id == except || !stamp.poll().unwrap_or(false));
        self.is_only_on(except)
    }

    /// Blocks until the memory is free to use. Nobody wants the work's results.
    pub(crate) fn wait(&self) -> Result<()> {
        self.iter().try_for_each(Stamp::wait_for_end)
    }
}
