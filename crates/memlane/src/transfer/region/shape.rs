//! The arithmetic of strided regions: what users describe in elements, checked and turned to bytes.

#![forbid(unsafe_code)]

use std::ops::Range;

use memlane_core::{Error, ErrorKind, Result};

use crate::backend::boxes;

/// How one side of a [`Region`] is laid out. All numbers count elements.
///
/// ```
/// use memlane::prelude::*;
///
/// // Images of 480 rows, each 640 apart; the region starts at column 8 of row 2.
/// let pitch = Pitch::rows(640).planes(640 * 480).offset(2 * 640 + 8);
/// assert_eq!(pitch.row_len(), 640);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pitch {
    row: usize,
    plane: Option<usize>,
    offset: usize,
}

impl Pitch {
    /// Rows start `len` elements apart.
    pub const fn rows(len: usize) -> Self {
        Self { row: len, plane: None, offset: 0 }
    }

    /// Planes start `len` elements apart. Without this, each follows the region's last row.
    #[must_use]
    pub const fn planes(self, len: usize) -> Self {
        Self { plane: Some(len), ..self }
    }

    /// The region starts at element `index`, not at 0.
    #[must_use]
    pub const fn offset(self, index: usize) -> Self {
        Self { offset: index, ..self }
    }

    /// The distance between the starts of two rows.
    pub const fn row_len(self) -> usize {
        self.row
    }

    /// The distance between the starts of two planes, if it was given.
    pub const fn plane_len(self) -> Option<usize> {
        self.plane
    }
}

/// A box of elements to copy, and where it lies on each side. A side with no [`Pitch`] is dense.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let matrix = DeviceBuffer::from_slice(&ctx, &[0, 1, 2, 10, 11, 12, 20, 21, 22])?;
/// let corner = Region::new([2, 2, 1]).source(Pitch::rows(3).offset(4));
/// let mut values = [0; 4];
/// ctx.stream().download_region(&matrix, &mut values, corner)?;
/// assert_eq!(values, [11, 12, 21, 22]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    extent: [usize; 3],
    source: Pitch,
    target: Pitch,
}

impl Region {
    /// A box of `[width, rows, planes]`. For two dimensions, `planes` is 1.
    pub const fn new(extent: [usize; 3]) -> Self {
        Self { extent, source: Pitch::rows(extent[0]), target: Pitch::rows(extent[0]) }
    }

    /// Says where the box lies in the source.
    #[must_use]
    pub const fn source(self, pitch: Pitch) -> Self {
        Self { source: pitch, ..self }
    }

    /// Says where the box lies in the target.
    #[must_use]
    pub const fn target(self, pitch: Pitch) -> Self {
        Self { target: pitch, ..self }
    }

    /// The region in bytes, if it lies inside sides of these lengths. `None` if it has no bytes.
    pub(super) fn check(
        self,
        element: usize,
        source_len: usize,
        target_len: usize,
    ) -> Result<Option<Shape>> {
        if element == 0 || self.extent.contains(&0) {
            return Ok(None);
        }
        let source = self.side("source", self.source, element, source_len)?;
        let target = self.side("target", self.target, element, target_len)?;
        let [width, rows, planes] = self.extent;
        Ok(Some(Shape { extent: [width * element, rows, planes], source, target }))
    }

    fn side(self, name: &str, pitch: Pitch, element: usize, len: usize) -> Result<Side> {
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidArgument, message));
        // These are wide enough that only the last product can overflow.
        let [width, rows, planes] = self.extent.map(|count| count as u128);
        let row = if rows == 1 { width } else { pitch.row as u128 };
        if row < width {
            return invalid(format!(
                "the {name}'s rows are {row} elements apart, but {width} wide"
            ));
        }
        let used = (rows - 1) * row + width;
        let plane = match pitch.plane {
            _ if planes == 1 => rows * row,
            Some(plane) => plane as u128,
            None => rows * pitch.row.max(self.extent[0]) as u128,
        };
        if plane < used {
            return invalid(format!(
                "the {name}'s planes are {plane} elements apart, but each spans {used}"
            ));
        }
        let end = (planes - 1)
            .saturating_mul(plane)
            .saturating_add(used)
            .saturating_add(pitch.offset as u128);
        if end > len as u128 {
            return invalid(format!(
                "the region ends at element {end} of the {name}, which has {len}"
            ));
        }
        let bytes = |count: u128| count as usize * element;
        Ok(Side { range: pitch.offset * element..bytes(end), row: bytes(row), plane: bytes(plane) })
    }
}

/// A region that has been checked, in bytes. It is not empty.
pub(super) struct Shape {
    pub(super) extent: [usize; 3],
    pub(super) source: Side,
    pub(super) target: Side,
}

pub(super) struct Side {
    /// From its first byte to its last.
    pub(super) range: Range<usize>,
    pub(super) row: usize,
    pub(super) plane: usize,
}

impl Side {
    /// The layout of a box with no gaps.
    pub(super) fn dense([width, rows, planes]: [usize; 3]) -> Self {
        Self { range: 0..width * rows * planes, row: width, plane: width * rows }
    }

    /// How far from the side's first byte a corner is.
    pub(super) fn offset_of(&self, [x, y, z]: [usize; 3]) -> usize {
        z * self.plane + y * self.row + x
    }
}

impl Shape {
    pub(super) fn bytes(&self) -> usize {
        self.extent.iter().product()
    }

    /// The corners and extents of the boxes, five at most, that tile `range` of the region's bytes
    /// as they are counted with no gaps.
    pub(super) fn boxes(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = ([usize; 3], [usize; 3])> {
        boxes(self.extent, range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_tile_every_range_in_order() {
        let shape = Region::new([3, 4, 5]).check(1, 60, 60).unwrap().unwrap();
        for start in 0..60 {
            for end in start..=60 {
                let reached = shape.boxes(start..end).fold(start, |at, (corner, extent)| {
                    assert_eq!(shape.source.offset_of(corner), at);
                    assert!((0..3).all(|axis| corner[axis] + extent[axis] <= shape.extent[axis]));
                    at + extent.iter().product::<usize>()
                });
                assert_eq!(reached, end);
                assert!(shape.boxes(start..end).count() <= 5);
            }
        }
    }

    #[test]
    fn huge_numbers_are_refused_and_do_not_wrap() {
        let most = usize::MAX;
        for region in [
            Region::new([most; 3]),
            Region::new([1, 2, 1]).source(Pitch::rows(most)),
            Region::new([1, 1, 3]).target(Pitch::rows(1).planes(most / 2 + 1)),
            Region::new([2, 1, 1]).source(Pitch::rows(2).offset(most)),
        ] {
            assert!(region.check(4, 100, 100).is_err(), "{region:?}");
        }
    }
}
