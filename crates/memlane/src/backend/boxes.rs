//! Cutting a range of a three-dimensional grid, counted row by row, into boxes.
//!
//! Drivers copy only boxes from and to arrays and strided memory, while everything above counts
//! plain ranges. A range is at most five: the end of a row, the end of a plane, whole planes, whole
//! rows, and the start of a row.

#![forbid(unsafe_code)]

use std::ops::Range;

/// The corner and the extent of each box that `range` is made of, in order.
pub(crate) fn boxes(
    grid: [usize; 3],
    mut range: Range<usize>,
) -> impl Iterator<Item = ([usize; 3], [usize; 3])> {
    std::iter::from_fn(move || {
        let found = (!range.is_empty()).then(|| first_box(grid, range.start, range.len()))?;
        range.start += found.1.iter().product::<usize>();
        Some(found)
    })
}

pub(super) fn corner([width, rows, _]: [usize; 3], index: usize) -> [usize; 3] {
    [index % width, index / width % rows, index / width / rows]
}

/// The largest box with which the `len` cells from `index` on begin.
pub(super) fn first_box(grid: [usize; 3], index: usize, len: usize) -> ([usize; 3], [usize; 3]) {
    let ([width, rows, _], corner @ [x, y, _]) = (grid, corner(grid, index));
    let extent = if x > 0 || len < width {
        [len.min(width - x), 1, 1]
    } else if y > 0 || len < width * rows {
        [width, (len / width).min(rows - y), 1]
    } else {
        [width, rows, len / (width * rows)]
    };
    (corner, extent)
}
