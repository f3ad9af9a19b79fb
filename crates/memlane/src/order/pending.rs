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
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Stamp> {
        self.first.iter().chain(self.others.iter().flat_map(|others| others.iter()))
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Stamp> {
        self.others.as_mut().and_then(|others| others.pop()).or_else(|| self.first.take())
    }

    pub(crate) fn add(&mut self, stamp: Stamp) {
        if !stamp.is_known_done() {
            self.insert(stamp);
        }
    }

    fn insert(&mut self, stamp: Stamp) {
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

    /// Takes over all of `other`'s stamps, even finished ones. So no timeline loses its last
    /// reference, which would call the driver, and this may be done under a lock.
    #[inline]
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        while let Some(stamp) = other.pop() {
            self.insert(stamp);
        }
    }

    /// A copy of the work that is not known to have finished.
    #[inline]
    pub(crate) fn unfinished(&self) -> Self {
        let mut copy = Self::default();
        if !self.is_empty() {
            let unfinished = self.iter().filter(|stamp| !stamp.is_known_done());
            unfinished.for_each(|stamp| copy.insert(stamp.clone()));
        }
        copy
    }

    /// Forgets what is known to have finished.
    #[inline]
    pub(crate) fn prune(&mut self) {
        if !self.is_empty() {
            self.retain(|stamp| !stamp.is_known_done());
        }
    }

    /// Whether all that is not known to have finished is on the timeline `id`. None has the id 0.
    #[inline]
    pub(crate) fn is_only_on(&self, id: u64) -> bool {
        self.is_empty() || self.iter().all(|stamp| stamp.timeline.id == id || stamp.is_known_done())
    }

    /// Asks the driver about the work on timelines other than `except`, and returns whether none
    /// is left. Work that cannot be asked about counts as unfinished.
    pub(crate) fn poll(&mut self, except: u64) -> bool {
        self.retain(|stamp| stamp.timeline.id == except || !stamp.poll().unwrap_or(false));
        self.is_only_on(except)
    }

    /// Blocks until the memory is free to use. Nobody wants the work's results. One wait's error does
    /// not skip the others.
    pub(crate) fn wait(&self) -> Result<()> {
        self.iter().map(Stamp::wait_for_end).fold(Ok(()), Result::and)
    }
}
