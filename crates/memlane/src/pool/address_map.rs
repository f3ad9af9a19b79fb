//! The process's table of host address ranges that memlane has given a meaning.
//!
//! It answers `memory_type` for slices and finds overlapping registrations. A leaked registration
//! stays listed after its memory has gone, so no safety decision may rest on the table.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use memlane_core::MemoryType;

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

fn find(table: &Table, range: &Range<usize>) -> Option<MemoryType> {
    table.iter().find_map(|layer| {
        let (_, &(end, memory_type)) = layer.range(..range.end).next_back()?;
        (end > range.start).then_some(memory_type)
    })
}

pub(crate) fn memory_type_at(address: usize) -> Option<MemoryType> {
    find(&TABLE.lock(), &(address..address.saturating_add(1)))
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
