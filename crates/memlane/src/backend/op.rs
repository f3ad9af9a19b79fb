//! The work that a queue runs. All sizes are in bytes.

#![forbid(unsafe_code)]

use std::time::Duration;

use super::codec::Pass;
use super::{Argument, Function, Geometry, Place};

/// One piece of work.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Op<'a> {
    Copy {
        source: Place,
        target: Place,
        bytes: usize,
    },
    /// Repeats `pattern`, whose length divides `bytes`. Any length and alignment is allowed.
    Fill {
        target: Place,
        bytes: usize,
        pattern: &'a [u8],
    },
    /// Copies `extent[2]` planes of `extent[1]` rows of `extent[0]` bytes.
    CopyRegion {
        source: Pitched,
        target: Pitched,
        extent: [usize; 3],
    },
    /// Runs, in any order, the `count` [`TableEntry`] values at `table`, which is pinned memory
    /// that is read while the op runs.
    CopyTable {
        table: Place,
        count: usize,
        /// Whether the bytes cross PCIe, which a small part of the device is enough to fill.
        over_pcie: bool,
    },
    /// One pass of the [codec](super::codec) over the `bytes` at `plain`, which may have any alignment.
    /// `packed` is aligned for what the pass keeps there: 2 bytes for sizes, 16 for records.
    Codec {
        pass: Pass,
        plain: Place,
        bytes: usize,
        packed: Place,
    },
    /// The arguments have been checked against [`Function::params`], where that is known.
    Launch {
        function: &'a Function,
        geometry: Geometry,
        arguments: &'a [Argument<'a>],
    },
}

/// A copy between any host memory, pinned or not, and a block that is no array. It is no [`Op`], since it
/// returns only once it is done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockingCopy {
    pub(crate) host: usize,
    pub(crate) device: Place,
    pub(crate) bytes: usize,
    pub(crate) is_upload: bool,
    /// With this, nothing is copied unless the queue's earlier work ends within that time.
    pub(crate) only_if_idle_within: Option<Duration>,
}

/// One side of a strided copy. `row` is at least a row's bytes, and `plane` is a multiple of `row`
/// that holds all the rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pitched {
    pub(crate) start: Place,
    pub(crate) row: usize,
    pub(crate) plane: usize,
}

impl Pitched {
    /// The start of each row of `planes` planes of `rows` rows.
    pub(crate) fn rows(self, rows: usize, planes: usize) -> impl Iterator<Item = Place> {
        (0..rows * planes).map(move |n| self.start.at(n / rows * self.plane + n % rows * self.row))
    }
}

/// One copy of [`Op::CopyTable`], between device addresses of any alignment.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct TableEntry {
    pub(crate) source: u64,
    pub(crate) target: u64,
    /// At most [`Self::MAX_BYTES`], so that entries are even shares of the work.
    pub(crate) bytes: u64,
}

impl TableEntry {
    pub(crate) const MAX_BYTES: usize = 32 << 10;
}
