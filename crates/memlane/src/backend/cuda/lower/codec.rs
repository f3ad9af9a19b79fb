//! Packing and unpacking by the kernels of `kernels/codec.cu`, which give each tile to one warp.

use memlane_core::Result;

use super::{Cuda, Sink, parameter, shape};
use crate::backend::codec::{Pass, TILE};
use crate::backend::cuda::built_in::BuiltIn;
use crate::backend::{Place, Space};

/// The warps in each block; `WARPS` in the kernels.
const WARPS: usize = 4;
/// The blocks of a kernel whose records cross PCIe. A warp waits for two round trips for each tile, so
/// it takes more of them to fill the link than for a plain copy.
const PCIE_BLOCKS: usize = 256;

impl Cuda {
    pub(super) unsafe fn codec(
        &self,
        pass: Pass,
        plain: Place,
        bytes: usize,
        packed: Place,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let function = self.built_ins.get(BuiltIn::Codec(pass))?;
        let over_pcie = pass != Pass::Measure && packed.space == Space::Pinned;
        let most = if over_pcie { PCIE_BLOCKS } else { self.block_budget(false) };
        let config = shape([bytes.div_ceil(WARPS * TILE).min(most), 1, 1], [32 * WARPS, 1, 1]);
        let words = [plain.address(), bytes, packed.address()].map(|word| word as u64);
        // SAFETY: the parameters are the kernel's, and the caller vouches for both sides.
        unsafe { sink.launch(function, config, &words.each_ref().map(parameter)) }
    }
}
