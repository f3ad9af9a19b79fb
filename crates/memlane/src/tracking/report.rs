//! What tracking found, as data and as a table.

use std::fmt;
use std::panic::Location;

use super::Site;
use crate::diagnostics::Bytes;

/// The memory that one source line holds under one label. See the [module](super) for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub(super) site: Site,
    pub(super) count: usize,
    pub(super) bytes: usize,
}

impl Holder {
    /// The call that asked for the memory.
    pub fn location(&self) -> &'static Location<'static> {
        self.site.location
    }

    /// The [label](super::with_label) that was in force at that call.
    pub fn label(&self) -> Option<&str> {
        self.site.label.as_deref()
    }

    /// The number of allocations.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Their size together, as it was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (location, plural) = (self.location(), if self.count == 1 { "" } else { "s" });
        write!(f, "{} in {} allocation{plural}", Bytes(self.bytes), self.count)?;
        write!(f, " at {}:{}", location.file(), location.line())?;
        self.label().map_or(Ok(()), |label| write!(f, " ({label})"))
    }
}

/// Who holds a context's memory, the largest first. It displays as a list. See the
/// [module](super) for an example.
///
/// Only memory that was made while tracking was on has a holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub(crate) live: Vec<Holder>,
    pub(crate) at_peak: Vec<Holder>,
    pub(crate) pinned: Vec<Holder>,
    /// All live device memory, with a holder or without.
    pub(crate) live_bytes: usize,
}

impl Report {
    /// The holders of device, managed and array memory.
    pub fn live(&self) -> &[Holder] {
        &self.live
    }

    /// The same, at the moment when they held the most together.
    pub fn at_peak(&self) -> &[Holder] {
        &self.at_peak
    }

    /// The holders of pinned host memory, staging apart.
    pub fn pinned(&self) -> &[Holder] {
        &self.pinned
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = |holders: &[Holder]| holders.iter().map(Holder::bytes).sum::<usize>();
        let list = |f: &mut fmt::Formatter<'_>, holders: &[Holder]| {
            holders.iter().try_for_each(|holder| write!(f, "\n  {holder}"))
        };
        let untracked = self.live_bytes.saturating_sub(total(&self.live));
        write!(f, "live: {}", Bytes(total(&self.live) + untracked))?;
        list(f, &self.live)?;
        if untracked > 0 {
            write!(f, "\n  {} made while tracking was off", Bytes(untracked))?;
        }
        for (title, holders) in [("at the peak", &self.at_peak), ("pinned", &self.pinned)] {
            write!(f, "\n{title}: {}", Bytes(total(holders)))?;
            list(f, holders)?;
        }
        Ok(())
    }
}
