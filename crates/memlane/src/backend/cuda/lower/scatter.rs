//! Copies by the kernels of `kernels/scatter.cu`, which give each range to one warp.

use memlane_core::Result;

use super::{Cuda, Sink, THREADS, parameter, shape};
use crate::backend::Place;
use crate::backend::cuda::built_in::BuiltIn;

const WARPS: usize = THREADS / 32;
/// The share of a span that a warp takes at a time; `PIECE` in the kernel.
const PIECE_BYTES: usize = 4096;

impl Cuda {
    pub(super) unsafe fn copy_table(
        &self,
        table: Place,
        count: usize,
        over_pcie: bool,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let function = self.built_ins.get(BuiltIn::CopyTable)?;
        // Until each multiprocessor has a block, more blocks are better than fuller ones.
        let blocks = count.div_ceil(WARPS).max(count.min(self.limits.multiprocessors));
        let config = shape([blocks.min(self.block_budget(over_pcie)), 1, 1], [THREADS, 1, 1]);
        let words = [table.address() as u64, count as u64];
        // SAFETY: the parameters are the kernel's, and the caller vouches for all the table names.
        unsafe { sink.launch(function, config, &words.each_ref().map(parameter)) }
    }

    /// Copies between two pinned places.
    pub(super) unsafe fn copy_span(
        &self,
        source: Place,
        target: Place,
        bytes: usize,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let function = self.built_ins.get(BuiltIn::CopySpan)?;
        let blocks = bytes.div_ceil(PIECE_BYTES).min(self.block_budget(true));
        let words = [source.address(), target.address(), bytes].map(|word| word as u64);
        // SAFETY: the parameters are the kernel's, and the caller vouches for both ranges.
        unsafe {
            sink.launch(
                function,
                shape([blocks, 1, 1], [THREADS, 1, 1]),
                &words.each_ref().map(parameter),
            )
        }
    }
}
