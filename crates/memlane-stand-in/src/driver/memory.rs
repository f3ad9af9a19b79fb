//! The one address space: what lies at each address, and which card may touch it.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::managed::{self, Advice};
use super::{MIB, Result, SETTINGS, State, Status, require};

pub(super) const GRANULE: usize = 2 * MIB;
const OUT_OF_MEMORY: Status = Status::CUDA_ERROR_OUT_OF_MEMORY;

/// Pages of the host's, from a multiple of [`GRANULE`].
pub(super) struct Pages {
    pub(super) start: usize,
    pub(super) bytes: usize,
    mapping: usize,
    /// The count of a card's bytes in use, if these are in it.
    counted_in: Option<Arc<AtomicUsize>>,
}

impl Pages {
    fn map(bytes: usize, protection: i32) -> Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let padded = bytes.saturating_add(GRANULE);
        // SAFETY: the system chooses addresses that nothing uses.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), padded, protection, flags, -1, 0) };
        require(mapping != libc::MAP_FAILED, OUT_OF_MEMORY)?;
        let mapping = mapping.expose_provenance();
        Ok(Self { start: mapping.next_multiple_of(GRANULE), bytes, mapping, counted_in: None })
    }

    /// Addresses that nothing else gets, and that fault if the host follows them.
    pub(super) fn addresses(bytes: usize) -> Result<Self> {
        Self::map(bytes, libc::PROT_NONE)
    }

    /// Memory that is not all zeros. Most of it stays untouched, and so costs nothing.
    pub(super) fn dirty(bytes: usize) -> Result<Self> {
        let pages = Self::map(bytes, libc::PROT_READ | libc::PROT_WRITE)?;
        for at in (0..bytes).step_by(GRANULE) {
            // SAFETY: the range is within the new mapping.
            unsafe { pointer(pages.start + at).write_bytes(0xcd, (bytes - at).min(16 << 10)) };
        }
        Ok(pages)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.counted_in.iter().for_each(|used| _ = used.fetch_sub(self.bytes, Relaxed));
        // SAFETY: the mapping is ours, and no region leads to it any more.
        unsafe { libc::munmap(pointer(self.mapping).cast(), self.bytes + GRANULE) };
    }
}

pub(super) fn pointer(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

pub(super) enum Kind {
    /// From `cuMemAlloc`, with the file that it moves to once another process may open it.
    Plain(Option<OwnedFd>),
    /// From the driver's own pool.
    Pooled,
    /// From `cuMemMap`.
    Mapped,
    Managed(Vec<Advice>),
    Pinned {
        flags: u32,
        registered: bool,
    },
    /// Its handle is its address, and its rows lie end to end.
    Array {
        row: usize,
        rows: usize,
    },
}

/// One allocation, registration or mapping.
pub(super) struct Region {
    pub(super) kind: Kind,
    pub(super) card: usize,
    pub(super) bytes: usize,
    /// Where its bytes really are.
    pub(super) host: usize,
    /// A bit for each card that was given access.
    pub(super) access: u8,
    /// Its memory and its addresses, unless they are someone else's.
    pub(super) _owned: Vec<Arc<Pages>>,
}

/// Who touches memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Agent {
    /// A kernel or a memset on this card.
    Kernel(usize),
    /// A copy on a stream of this card.
    Copy(usize),
    /// One of the peer copies.
    PeerCopy,
}

impl State {
    /// The bytes of a card that are in use, managed pages that lie there included.
    pub(super) fn used(&self, card: usize) -> usize {
        let resident = self.regions.values().map(|region| match &region.kind {
            Kind::Managed(pages) => managed::resident_bytes(pages, card),
            _ => 0,
        });
        self.cards[card].used.load(Relaxed) + resident.sum::<usize>()
    }

    /// Takes memory of a card. Managed pages give way to it.
    pub(super) fn take(&self, card: usize, bytes: usize) -> Result<Arc<Pages>> {
        let used = &self.cards[self.check_health(card)?].used;
        require(bytes <= SETTINGS.memory - used.load(Relaxed), OUT_OF_MEMORY)?;
        let mut pages = Pages::dirty(bytes)?;
        used.fetch_add(bytes, Relaxed);
        pages.counted_in = Some(Arc::clone(used));
        Ok(Arc::new(pages))
    }

    /// The region that holds `address`, and its start.
    pub(super) fn region(&self, address: usize) -> Option<(usize, &Region)> {
        let (&start, region) = self.regions.range(..=address).next_back()?;
        (address - start < region.bytes).then_some((start, region))
    }

    pub(super) fn overlaps(&self, range: Range<usize>) -> bool {
        let last = self.regions.range(..range.end).next_back();
        last.is_some_and(|(start, region)| start + region.bytes > range.start)
    }

    pub(super) fn is_reserved(&self, range: Range<usize>) -> bool {
        let last = self.reservations.range(..=range.start).next_back();
        last.is_some_and(|(start, pages)| range.end <= start + pages.bytes)
    }

    /// Whether the driver knows nothing of the address, and so takes it for the host's.
    pub(super) fn is_pageable(&self, address: usize) -> bool {
        self.region(address).is_none() && !self.is_reserved(address..address + 1)
    }

    pub(super) fn may_touch(&self, agent: Agent, region: &Region) -> bool {
        let has_access = |card: usize| region.access & 1 << card != 0;
        match (&region.kind, agent) {
            (Kind::Managed(_) | Kind::Pinned { .. }, _) => true,
            (_, Agent::PeerCopy) => has_access(region.card),
            (Kind::Plain(_), Agent::Copy(_)) => true,
            (Kind::Plain(_), Agent::Kernel(card)) => {
                has_access(card) || self.cards[card].peers & 1 << region.card != 0
            }
            (_, Agent::Copy(card) | Agent::Kernel(card)) => has_access(card),
        }
    }

    /// The host addresses behind a range, if `agent` may touch all of it. Only mappings may be
    /// crossed, from one to the next.
    pub(super) fn pieces(&self, agent: Agent, range: Range<usize>) -> Option<Vec<Range<usize>>> {
        let (mut at, mut pieces) = (range.start, Vec::new());
        while at < range.end {
            let (start, region) = self.region(at).filter(|(_, it)| self.may_touch(agent, it))?;
            let end = range.end.min(start + region.bytes);
            if !matches!(region.kind, Kind::Mapped) && (at..end) != range {
                return None;
            }
            pieces.push(region.host + (at - start)..region.host + (end - start));
            at = end;
        }
        Some(pieces)
    }
}
