//! The shape of a launch.

#![forbid(unsafe_code)]

use memlane_core::{Error, ErrorKind, Result};

use crate::backend::Geometry;

const LINEAR_THREADS: u32 = 256;

/// How many threads a launch has. With none, the launch does nothing; otherwise the CPU backend
/// calls its closure once, whatever the grid.
///
/// ```
/// use memlane::prelude::*;
///
/// assert_eq!(Grid::linear(1000), Grid::new([4, 1, 1], [256, 1, 1]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "LaunchConfig")]
pub struct Grid {
    blocks: [usize; 3],
    threads: [u32; 3],
    shared_bytes: u32,
}

impl Grid {
    /// At least `threads` threads along one axis, in blocks of 256. The kernel must ignore those
    /// past its data.
    pub const fn linear(threads: usize) -> Self {
        Self {
            blocks: [threads.div_ceil(LINEAR_THREADS as usize), 1, 1],
            threads: [LINEAR_THREADS, 1, 1],
            shared_bytes: 0,
        }
    }

    /// `blocks` thread blocks, or work groups, of `threads` each.
    pub const fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self {
            blocks: [blocks[0] as usize, blocks[1] as usize, blocks[2] as usize],
            threads,
            shared_bytes: 0,
        }
    }

    /// Gives each block this much dynamic shared memory. On OpenCL each `local` pointer among the
    /// parameters gets as much, and takes no argument.
    #[must_use]
    pub const fn shared_bytes(self, bytes: u32) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// `None` if there are no threads.
    #[inline]
    pub(crate) fn geometry(self) -> Result<Option<Geometry>> {
        if self.blocks.contains(&0) || self.threads.contains(&0) {
            return Ok(None);
        }
        if u32::try_from(self.blocks[0]).is_err() {
            let message = format!("{} blocks are more than a launch can have", self.blocks[0]);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let blocks = self.blocks.map(|count| count as u32);
        Ok(Some(Geometry { blocks, threads: self.threads, shared_bytes: self.shared_bytes }))
    }
}
