//! The process's table of host address ranges that memlane has given a meaning.
//!
//! It answers `memory_type` for slices and finds overlapping registrations. A leaked registration
//! stays listed after its memory has gone, so no memory may be trusted for being in it. A second table
//! holds only the pinned memory that memlane owns, which stays valid for as long as it is listed.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use memlane_core::MemoryType;

use crate::backend::{Gate, Place};
use crate::sync::PerProcess;

/// Why a range is listed. Ranges of one layer never overlap, and the first layer to match decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layer {
    /// The host copy of mirrored memory, which lies inside a pinned block.
    Mirror,
    Block,
    Registration,
}

/// For each layer: start, then end and type.
type Table = [BTreeMap<usize, (usize, MemoryType)>; 3];

static TABLE: PerProcess<Table> = PerProcess::new([const { BTreeMap::new() }; 3]);

/// Whether any registration was ever listed. Until then, asking for one needs no lock.
static HAS_REGISTERED: AtomicBool = AtomicBool::new(false);

fn find(table: &Table, range: &Range<usize>) -> Option<MemoryType> {
    table.iter().find_map(|layer| {
        let (_, &(end, memory_type)) = layer.range(..range.end).next_back()?;
        (end > range.start).then_some(memory_type)
    })
}

pub(crate) fn memory_type_at(address: usize) -> Option<MemoryType> {
    find(&TABLE.lock(), &(address..address.saturating_add(1)))
}

/// Whether any of `range` is registered. If that registration was leaked and its memory freed, the driver
/// would copy the pages that the addresses had then.
#[inline]
pub(crate) fn overlaps_registration(range: Range<usize>) -> bool {
    HAS_REGISTERED.load(Relaxed) && {
        let table = TABLE.lock();
        let before_end = table[Layer::Registration as usize].range(..range.end).next_back();
        before_end.is_some_and(|(_, &(end, _))| end > range.start)
    }
}

pub(super) fn insert(layer: Layer, range: Range<usize>, memory_type: MemoryType) {
    TABLE.lock()[layer as usize].insert(range.start, (range.end, memory_type));
}

/// A range that is listed until this is dropped.
pub(crate) struct Listing(Layer, usize);

impl Listing {
    pub(crate) fn new(layer: Layer, range: Range<usize>, memory_type: MemoryType) -> Self {
        let start = range.start;
        insert(layer, range, memory_type);
        Self(layer, start)
    }

    /// Lists a registration, unless any of its bytes is listed already.
    pub(crate) fn of_registration(range: Range<usize>) -> Option<Self> {
        HAS_REGISTERED.store(true, Relaxed);
        let mut table = TABLE.lock();
        find(&table, &range).is_none().then(|| {
            table[Layer::Registration as usize]
                .insert(range.start, (range.end, MemoryType::PageLocked));
            Self(Layer::Registration, range.start)
        })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        remove(self.0, self.1);
    }
}

pub(super) fn remove(layer: Layer, start: usize) {
    TABLE.lock()[layer as usize].remove(&start);
}

/// Pinned memory that memlane owns.
struct Pinned {
    place: Place,
    bytes: usize,
    domain: usize,
    /// A block that was leaked stays listed, but is pinned only while its context lives.
    gate: Weak<Gate>,
}

/// By host address.
static PINNED: PerProcess<BTreeMap<usize, Pinned>> = PerProcess::new(BTreeMap::new());

/// Lists a pinned block whose memory nobody but memlane can free. [`remove_pinned`] comes before that.
pub(super) fn insert_pinned(gate: &Arc<Gate>, place: Place, bytes: usize) {
    let (domain, gate) = (gate.capabilities.domain, Arc::downgrade(gate));
    PINNED.lock().insert(place.host + place.offset, Pinned { place, bytes, domain, gate });
}

pub(super) fn remove_pinned(start: usize) {
    PINNED.lock().remove(&start);
}

/// The place by which `gate`'s device knows `range`, if all of it lies in one listed block. It is good for
/// as long as the range is borrowed.
pub(crate) fn pinned_place(range: Range<usize>, gate: &Gate) -> Option<Place> {
    let table = PINNED.lock();
    let (&start, pinned) = table.range(..=range.start).next_back()?;
    let is_usable = pinned.domain == gate.capabilities.domain && pinned.gate.strong_count() > 0;
    (is_usable && range.end <= start + pinned.bytes).then(|| pinned.place.at(range.start - start))
}

/// A pinned block that is listed until this is dropped.
pub(crate) struct PinnedListing(usize);

impl PinnedListing {
    pub(crate) fn new(gate: &Arc<Gate>, place: Place, bytes: usize) -> Self {
        insert_pinned(gate, place, bytes);
        Self(place.host + place.offset)
    }
}

impl Drop for PinnedListing {
    fn drop(&mut self) {
        remove_pinned(self.0);
    }
}
