//! Arrays as a backend sees them.
//!
//! A [`Place`](super::Place) in an array counts bytes as if the rows lay end to end, so the layers
//! above treat an array as they do any block. Drivers take only boxes, and [`Boxes`] cuts a range
//! into those. Every offset and length in an array is a multiple of its element.

#![forbid(unsafe_code)]

use std::fmt;

use memlane_core::{Error, ErrorKind, Result};

use super::{Pitched, boxes};

/// An array's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(unreachable_pub, reason = "named by a sealed trait")]
pub enum ArrayKind {
    Line,
    Plane,
    Volume,
    /// Layers of lines.
    Lines,
    /// Layers of planes.
    Planes,
}

/// The name that users know it by.
impl fmt::Display for ArrayKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Line => "Ix1",
            Self::Plane => "Ix2",
            Self::Volume => "Ix3",
            Self::Lines => "Ix1Layered",
            Self::Planes => "Ix2Layered",
        })
    }
}

/// The type of one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(unreachable_pub, reason = "named by a sealed trait")]
pub enum Channel {
    U8,
    U16,
    U32,
    I8,
    I16,
    I32,
    F32,
}

impl Channel {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
        }
    }
}

/// An array's shape and element. No count is 0, and the size in bytes does not overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArrayLayout {
    pub(crate) kind: ArrayKind,
    /// Width, height, and depth or layers, with 1 for an axis that it lacks.
    pub(crate) extent: [usize; 3],
    pub(crate) channel: Channel,
    /// 1, 2 or 4.
    pub(crate) channels: usize,
}

impl ArrayLayout {
    pub(crate) fn element_bytes(&self) -> usize {
        self.channel.bytes() * self.channels
    }

    /// The bytes in a row, in a plane and in all.
    pub(crate) fn spans(&self) -> [usize; 3] {
        let row = self.extent[0] * self.element_bytes();
        [row, row * self.extent[1], row * self.extent[1] * self.extent[2]]
    }

    /// Fails if an axis is longer than the device allows.
    pub(crate) fn check_extent(&self, most: [usize; 3], device: impl fmt::Display) -> Result<()> {
        let last = if self.kind == ArrayKind::Volume { "depth" } else { "number of layers" };
        for ((axis, asked), most) in ["width", "height", last].iter().zip(self.extent).zip(most) {
            if asked > most {
                let message = format!(
                    "the {device} backend does not support a {axis} of {asked} in such an array; \
                     this device allows {most}"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        Ok(())
    }

    /// The element at `offset`.
    fn origin(&self, offset: usize) -> [usize; 3] {
        boxes::corner(self.extent, offset / self.element_bytes())
    }

    /// The extent of the largest box with which the `bytes` from `offset` on begin.
    fn largest_box(&self, offset: usize, bytes: usize) -> [usize; 3] {
        let element = self.element_bytes();
        boxes::first_box(self.extent, offset / element, bytes / element).1
    }
}

/// An array's shape, and how a kernel samples it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TextureDesc {
    pub(crate) layout: ArrayLayout,
    pub(crate) sampling: Sampling,
}

/// How a kernel samples an [`Array`](crate::Array).
///
/// By default a sample is the nearest element, coordinates count elements, and a sample outside the
/// array is the edge. Element `i` covers the coordinates from `i` to `i + 1`.
///
/// ```
/// # use memlane::prelude::*;
/// let tiles = Sampling::new().linear().wrapped();
/// assert_eq!(tiles, tiles.normalized());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[doc(alias("cudaTextureDesc", "CUDA_TEXTURE_DESC", "cl_sampler"))]
#[must_use]
pub struct Sampling {
    pub(crate) linear: bool,
    pub(crate) wrapped: bool,
    pub(crate) normalized: bool,
}

impl Sampling {
    /// Nearest and clamped, with coordinates that count elements.
    pub const fn new() -> Self {
        Self { linear: false, wrapped: false, normalized: false }
    }

    /// Interpolates between the centres of the nearest elements, but never between layers. The
    /// channels must be `f32`. Cards keep only 8 bits of each weight.
    pub const fn linear(self) -> Self {
        Self { linear: true, ..self }
    }

    /// Makes each coordinate but the layer run from 0 to 1 across the array.
    pub const fn normalized(self) -> Self {
        Self { normalized: true, ..self }
    }

    /// Repeats the array beyond its edges. Devices do that only with
    /// [normalized](Self::normalized) coordinates, so this turns them on.
    pub const fn wrapped(self) -> Self {
        Self { wrapped: true, normalized: true, ..self }
    }
}

/// One side of a copy: its array, unless it is linear memory, and its offset.
pub(crate) type Side<'a> = (Option<&'a ArrayLayout>, usize);

/// A part of a copy that is a box in each array, and dense in linear memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    /// The bytes of the copy that come before it.
    pub(crate) at: usize,
    /// Its first element in the source and in the target, where those are arrays.
    pub(crate) origins: [[usize; 3]; 2],
    /// In elements.
    pub(crate) extent: [usize; 3],
}

impl Piece {
    /// A strided copy as one piece, if it is one. A side at least is an array.
    pub(crate) fn of_region(
        sides: [(Option<&ArrayLayout>, Pitched); 2],
        [bytes, rows, planes]: [usize; 3],
    ) -> Option<Self> {
        let element = sides.iter().find_map(|(layout, _)| *layout)?.element_bytes();
        let extent = [bytes / element, rows, planes];
        let origin = |(layout, side): (Option<&ArrayLayout>, Pitched)| {
            let [row, plane, _] = layout.map_or([bytes, bytes * rows, 0], ArrayLayout::spans);
            let origin = layout.map_or([0; 3], |layout| layout.origin(side.start.offset));
            let fits = |layout: &ArrayLayout| {
                (side.start.offset | bytes).is_multiple_of(element)
                    && (0..3).all(|axis| origin[axis] + extent[axis] <= layout.extent[axis])
            };
            let steps_alike =
                (rows == 1 || side.row == row) && (planes == 1 || side.plane == plane);
            (steps_alike && layout.is_none_or(fits)).then_some(origin)
        };
        Some(Self { at: 0, origins: [origin(sides[0])?, origin(sides[1])?], extent })
    }
}

/// The pieces of a copy. With one array, or two of one shape and offset, there are at most five.
pub(crate) struct Boxes<'a> {
    sides: [Side<'a>; 2],
    at: usize,
    bytes: usize,
}

impl<'a> Boxes<'a> {
    /// One side at least is an array, and two arrays have the same element.
    pub(crate) fn new(source: Side<'a>, target: Side<'a>, bytes: usize) -> Result<Self> {
        for (layout, offset) in [source, target] {
            if let Some(element) = layout.map(ArrayLayout::element_bytes)
                && !(offset | bytes).is_multiple_of(element)
            {
                let message = format!("a copy may not split an array's {element}-byte elements");
                return Err(Error::new(ErrorKind::InvalidArgument, message));
            }
        }
        Ok(Self { sides: [source, target], at: 0, bytes })
    }
}

impl Iterator for Boxes<'_> {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        let (at, left) = (self.at, self.bytes - self.at);
        if left == 0 {
            return None;
        }
        let arrays = self.sides.iter().filter_map(|&(layout, offset)| Some((layout?, offset + at)));
        let element = arrays.clone().next()?.0.element_bytes();
        let extent =
            arrays.map(|(layout, offset)| layout.largest_box(offset, left)).reduce(shared)?;
        self.at += extent.iter().product::<usize>() * element;
        let origin =
            |(layout, offset): Side<'_>| layout.map_or([0; 3], |it| it.origin(offset + at));
        Some(Piece { at, origins: self.sides.map(origin), extent })
    }
}

/// The largest box with which both of two start.
fn shared(one: [usize; 3], other: [usize; 3]) -> [usize; 3] {
    let mut both = [1; 3];
    for axis in 0..3 {
        both[axis] = one[axis].min(other[axis]);
        if one[axis] != other[axis] {
            break;
        }
    }
    both
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(extent: [usize; 3]) -> ArrayLayout {
        ArrayLayout { kind: ArrayKind::Volume, extent, channel: Channel::U16, channels: 1 }
    }

    /// The index of each element that the pieces visit on one side, in order.
    fn visited(pieces: &[Piece], side: usize, layout: &ArrayLayout) -> Vec<usize> {
        let [width, height, _] = layout.extent;
        let mut indices = Vec::new();
        for &Piece { at, origins, extent: [w, h, d] } in pieces {
            let [x, y, z] = origins[side];
            assert_eq!(at, indices.len() * 2);
            assert!(x + w <= width && y + h <= height);
            let index = |n: usize| ((z + n / w / h) * height + y + n / w % h) * width + x + n % w;
            indices.extend((0..w * h * d).map(index));
        }
        indices
    }

    #[test]
    fn any_range_of_an_array_is_at_most_five_boxes() {
        let layout = volume([3, 4, 3]);
        for (start, end) in (0..36).flat_map(|start| (start + 1..=36).map(move |end| (start, end)))
        {
            let boxes = Boxes::new((Some(&layout), start * 2), (None, 7), (end - start) * 2);
            let pieces: Vec<Piece> = boxes.unwrap().collect();
            assert!(pieces.len() <= 5);
            assert_eq!(visited(&pieces, 0, &layout), Vec::from_iter(start..end));
        }
    }

    #[test]
    fn a_copy_between_two_shapes_keeps_the_order_of_the_elements() {
        let shapes = [[3, 4, 3], [3, 2, 6], [6, 6, 1], [36, 1, 1], [1, 1, 36]].map(volume);
        for (source, target) in shapes.iter().flat_map(|a| shapes.iter().map(move |b| (a, b))) {
            for (from, to, len) in [(0, 0, 36), (3, 12, 24), (5, 1, 30)] {
                let boxes = Boxes::new((Some(source), from * 2), (Some(target), to * 2), len * 2);
                let pieces: Vec<Piece> = boxes.unwrap().collect();
                assert_eq!(visited(&pieces, 0, source), Vec::from_iter(from..from + len));
                assert_eq!(visited(&pieces, 1, target), Vec::from_iter(to..to + len));
            }
        }
    }

    #[test]
    fn a_copy_of_part_of_an_element_is_refused() {
        assert!(Boxes::new((Some(&volume([4, 1, 1])), 1), (None, 0), 2).is_err());
    }
}
