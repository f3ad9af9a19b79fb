//! The work on a stream, and running it. Its addresses are looked up only then.

use std::ops::Range;
use std::slice;
use std::time::Instant;

use super::kernels::Launch;
use super::memory::{Agent, pointer};
use super::streams::Point;
use super::{ILLEGAL_ADDRESS, Result, State};

/// The start of a box of bytes, and the distances from row to row and from plane to plane.
pub(super) type Pitched = [usize; 3];

#[derive(Clone)]
pub(super) enum Work {
    Wait(Point),
    /// The extent is bytes, rows and planes.
    Copy {
        agent: Agent,
        source: Pitched,
        target: Pitched,
        extent: [usize; 3],
    },
    /// A copy from pageable memory, which was read when it was queued.
    Write {
        target: usize,
        bytes: Vec<u8>,
    },
    Fill {
        target: Range<usize>,
        pattern: Vec<u8>,
    },
    /// Needs the range to be there, and leaves its bytes alone.
    Touch(Range<usize>),
    Free(usize),
    Launch(Launch),
}

impl State {
    /// Returns whether the work, first tried at `started`, has finished. An error is fatal.
    pub(super) fn run(&mut self, card: usize, work: &Work, started: Instant) -> Result<bool> {
        let kernel = Agent::Kernel(card);
        match work {
            Work::Wait(point) => return Ok(self.advance(*point)),
            Work::Launch(launch) => return self.run_kernel(kernel, launch, started),
            Work::Copy { agent, source, target, extent } => {
                self.copy_box(*agent, *source, *target, *extent)?;
            }
            Work::Write { target, bytes } => self.write(Agent::Copy(card), *target, bytes)?,
            Work::Fill { target, pattern } => self.fill(kernel, target.clone(), pattern)?,
            Work::Touch(range) => self.visit(kernel, range.clone(), |_, _| ())?,
            Work::Free(address) => _ = self.regions.remove(address),
        }
        Ok(true)
    }

    /// Calls `work` with each piece of a range, and that piece's offset.
    pub(super) fn visit(
        &self,
        agent: Agent,
        range: Range<usize>,
        mut work: impl FnMut(usize, &mut [u8]),
    ) -> Result {
        let mut offset = 0;
        for piece in self.reach(agent, range)? {
            // SAFETY: the bytes are allocated or registered, and the program leaves them to its work.
            work(offset, unsafe { slice::from_raw_parts_mut(pointer(piece.start), piece.len()) });
            offset += piece.len();
        }
        Ok(())
    }

    fn reach(&self, agent: Agent, range: Range<usize>) -> Result<Vec<Range<usize>>> {
        self.pieces(agent, range.clone()).ok_or_else(|| {
            eprintln!(
                "stand-in driver: work ran on {range:x?}, which is unmapped or out of its reach"
            );
            ILLEGAL_ADDRESS
        })
    }

    pub(super) fn read(&self, agent: Agent, source: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        self.visit(agent, source..source + len, |_, piece| bytes.extend_from_slice(piece))?;
        Ok(bytes)
    }

    pub(super) fn write(&self, agent: Agent, target: usize, bytes: &[u8]) -> Result {
        self.visit(agent, target..target + bytes.len(), |at, piece| {
            piece.copy_from_slice(&bytes[at..at + piece.len()]);
        })
    }

    pub(super) fn fill(&self, agent: Agent, target: Range<usize>, pattern: &[u8]) -> Result {
        self.visit(agent, target, |at, piece| {
            let mut filled = pattern.len().min(piece.len());
            (0..filled).for_each(|index| piece[index] = pattern[(at + index) % pattern.len()]);
            while filled < piece.len() {
                let step = filled.min(piece.len() - filled);
                piece.copy_within(..step, filled);
                filled += step;
            }
        })
    }

    pub(super) fn copy(
        &self,
        agent: Agent,
        source: usize,
        mut target: usize,
        len: usize,
    ) -> Result {
        for from in self.reach(agent, source..source + len)? {
            // SAFETY: the piece is allocated or registered. The two may overlap.
            self.visit(agent, target..target + from.len(), |at, to| unsafe {
                to.as_mut_ptr().copy_from(pointer(from.start + at), to.len());
            })?;
            target += from.len();
        }
        Ok(())
    }

    pub(super) fn copy_box(
        &self,
        agent: Agent,
        source: Pitched,
        target: Pitched,
        [width, rows, planes]: [usize; 3],
    ) -> Result {
        (0..rows * planes).try_for_each(|index| {
            let at =
                |[start, row, plane]: Pitched| start + index / rows * plane + index % rows * row;
            self.copy(agent, at(source), at(target), width)
        })
    }
}
