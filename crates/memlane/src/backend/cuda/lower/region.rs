//! Strided copies. The copy engines pay for each row and refuse some pitches, so they get the wide
//! rows that they are sure to take, and `kernels/region.cu` gets the rest.

use memlane_core::driver::{Endpoint, LaunchConfig};
use memlane_core::{ErrorKind, Result};

use super::{Cuda, Sink, THREADS, common_unit, copy_address, parameter, shape};
use crate::backend::cuda::built_in::BuiltIn;
use crate::backend::{Pitched, Space};

/// Rows of this many bytes keep the copy engines busy.
const WIDE_ROW: usize = 4096;
/// Within a device, the driver promises to take only pitches such as its own allocator gives.
const DEVICE_PITCH: usize = 512;
/// The rows that a thread moves at once; `IN_FLIGHT` in the kernel.
const ROWS_PER_THREAD: usize = 4;
/// The driver's bounds on a block's z, and on a grid's y and z.
const MAX_THREADS_Z: usize = 64;
const MAX_BLOCKS_YZ: usize = 65_535;

impl Cuda {
    pub(super) unsafe fn copy_region(
        &self,
        source: Pitched,
        target: Pitched,
        extent: [usize; 3],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let ([source, target], extent) = simplify([source, target], extent);
        let [width, rows, planes] = extent;
        if rows == 1 {
            // SAFETY: the caller's promise; the region is this one range.
            return unsafe { self.copy(source.start, target.start, width, sink) };
        }
        let pinned_sides =
            [source, target].iter().filter(|side| side.start.space == Space::Pinned).count();
        let engines_are_faster = width >= WIDE_ROW
            && match pinned_sides {
                0 => (source.row | target.row) % DEVICE_PITCH == 0,
                count => count == 1,
            };
        let in_reach = !sink.crosses_cards();
        if (engines_are_faster || !in_reach) && source.row.max(target.row) <= self.limits.max_pitch
        {
            let end = |side: Pitched| {
                let height = if planes == 1 { rows } else { side.plane / side.row };
                Endpoint::linear(copy_address(side.start), side.row, height)
            };
            // SAFETY: the caller's promise; the two ends describe the same region.
            match unsafe { sink.copy_3d(end(source), end(target), extent) } {
                // The driver refuses before it starts anything.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::InvalidArgument | ErrorKind::Unsupported
                    ) => {}
                outcome => return outcome,
            }
        }
        if !in_reach {
            return (0..rows * planes).try_for_each(|index| {
                let row = |side: Pitched| {
                    copy_address(side.start.at(index / rows * side.plane + index % rows * side.row))
                };
                // SAFETY: the caller's promise covers every row.
                unsafe { sink.copy(row(source), row(target), width) }
            });
        }

        let (from, to) = (source.start.address(), target.start.address());
        let unit = common_unit(&[from, to, width, source.row, target.row]);
        let function = self.built_ins.get(BuiltIn::CopyRegion(unit))?;
        let config = tile([width / unit, rows, planes], self.block_budget(pinned_sides > 0));
        let words = [
            from,
            source.row / unit,
            source.plane / unit,
            to,
            target.row / unit,
            target.plane / unit,
            width / unit,
            rows,
            planes,
        ];
        let words = words.map(|word| word as u64);
        // SAFETY: the parameters are the kernel's. The unit divides the rows, and so the planes.
        unsafe { sink.launch(function, config, &words.each_ref().map(parameter)) }
    }
}

/// Joins the axes that have no gap between them. One row is left only if the region is one range.
fn simplify(
    mut sides: [Pitched; 2],
    [mut width, mut rows, mut planes]: [usize; 3],
) -> ([Pitched; 2], [usize; 3]) {
    if planes == 1 || sides.iter().all(|side| side.plane == rows * side.row) {
        (rows, planes) = (rows * planes, 1);
    }
    if rows == 1 || sides.iter().all(|side| side.row == width) {
        (width, rows, planes) = (width * rows, planes, 1);
        sides = sides.map(|side| Pitched { row: side.plane, ..side });
    }
    (sides, [width, rows, planes])
}

/// Shapes a block after the region, so that narrow rows leave no thread idle.
fn tile([width, rows, planes]: [usize; 3], budget: usize) -> LaunchConfig {
    let across = width.min(THREADS);
    let down = rows.div_ceil(ROWS_PER_THREAD).min(THREADS / across);
    let deep = planes.min(THREADS / (across * down)).min(MAX_THREADS_Z);
    let columns = width.div_ceil(across).min(budget).min(MAX_BLOCKS_YZ);
    let bands = rows.div_ceil(down * ROWS_PER_THREAD).min(budget / columns);
    let layers = planes.div_ceil(deep).min(budget / (columns * bands)).min(MAX_BLOCKS_YZ);
    shape([bands, columns, layers], [across, down, deep])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Place;

    /// The source and target offset of each byte, in order.
    fn offsets(sides: [Pitched; 2], [width, rows, planes]: [usize; 3]) -> Vec<[usize; 2]> {
        let offset = |side: Pitched, at: usize| {
            at / (width * rows) * side.plane + at / width % rows * side.row + at % width
        };
        (0..width * rows * planes).map(|at| sides.map(|side| offset(side, at))).collect()
    }

    #[test]
    fn a_simplified_region_is_the_same_bytes_and_has_one_row_only_without_gaps() {
        for case in 0..128_usize {
            let bit = |index: usize| case >> index & 1;
            let extent = [1 + 2 * bit(0), 1 + bit(1), 1 + bit(2)];
            let sides = [3, 5].map(|index| {
                let row = extent[0] + bit(index);
                let plane = row * (extent[1] + bit(index + 1));
                Pitched { start: Place::nowhere(Space::Device), row, plane }
            });
            let expected = offsets(sides, extent);
            let (sides, extent) = simplify(sides, extent);
            assert_eq!(offsets(sides, extent), expected);
            let is_dense = expected.iter().enumerate().all(|(at, pair)| *pair == [at, at]);
            assert_eq!(extent[1] == 1, is_dense, "case {case}");
        }
    }

    #[test]
    fn every_tiling_is_within_the_drivers_bounds_and_the_budget() {
        let sizes = [1, 3, 100, 257, 1 << 33];
        for case in 0..125 {
            let extent = [sizes[case % 5], sizes[case / 5 % 5], sizes[case / 25]];
            let LaunchConfig { grid: blocks, block: threads, .. } = tile(extent, 32);
            assert!((1..=32).contains(&blocks.iter().product::<u32>()), "{extent:?}");
            assert!(
                (1..=256).contains(&threads.iter().product::<u32>()) && threads[2] <= 64,
                "{extent:?}"
            );
        }
    }
}
