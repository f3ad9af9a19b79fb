//! Copies and fills where a side is an array. All of them become 3D copies.

use memlane_core::driver::Endpoint;
use memlane_core::{ErrorKind, Result};

use super::{Cuda, Sink, copy_address};
use crate::backend::cuda::array::{SEED_BYTES, Stored, stored};
use crate::backend::{ArrayKind, Boxes, Piece, Pitched, Place};

impl Cuda {
    pub(super) unsafe fn copy_array(
        &self,
        source: Place,
        target: Place,
        bytes: usize,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let places = [source, target];
        // SAFETY: the caller keeps both blocks alive.
        let arrays = places.map(|place| unsafe { stored(place) });
        let side = |at: usize| (arrays[at].map(|it| &it.layout), places[at].offset);
        for piece in Boxes::new(side(0), side(1), bytes)? {
            // SAFETY: the caller's promise; the piece lies within the op's range on both sides.
            unsafe { self.copy_piece(places, piece, sink) }?;
        }
        Ok(())
    }

    pub(super) unsafe fn copy_array_region(
        &self,
        source: Pitched,
        target: Pitched,
        extent @ [width, rows, planes]: [usize; 3],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        // SAFETY: the caller's promise, which covers the whole region and each row of it.
        unsafe {
            let sides =
                [source, target].map(|side| (stored(side.start).map(|it| &it.layout), side));
            if let Some(piece) = Piece::of_region(sides, extent) {
                return self.copy_piece([source.start, target.start], piece, sink);
            }
            let mut pairs = source.rows(rows, planes).zip(target.rows(rows, planes));
            pairs.try_for_each(|(source, target)| self.copy_array(source, target, width, sink))
        }
    }

    unsafe fn copy_piece(
        &self,
        places: [Place; 2],
        Piece { at, origins, extent }: Piece,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        // SAFETY: the caller keeps both blocks alive.
        let arrays = places.map(|place| unsafe { stored(place) });
        let element = arrays[0].or(arrays[1]).map_or(1, |it| it.layout.element_bytes());
        let [row, rows, planes] = [extent[0] * element, extent[1], extent[2]];
        // Copies the part of the piece that starts at row `y` of plane `z`.
        let mut copy = |y: usize, z: usize, extent: [usize; 3]| {
            let end = |side: usize| match (arrays[side], origins[side]) {
                (Some(stored), [left, top, front]) => {
                    Endpoint::array(stored.array, [left * element, top + y, front + z])
                }
                (None, _) => {
                    let start = places[side].at(at + (z * rows + y) * row);
                    Endpoint::linear(copy_address(start), row, extent[1])
                }
            };
            // SAFETY: the caller's promise.
            unsafe { sink.copy_3d(end(0), end(1), extent) }
        };
        match copy(0, 0, [row, rows, planes]) {
            // The driver may refuse a pitch that is not of its own making, before it starts.
            Err(error) if error.kind() == ErrorKind::InvalidArgument && rows * planes > 1 => {
                (0..rows * planes).try_for_each(|n| copy(n % rows, n / rows, [row, 1, 1]))
            }
            outcome => outcome,
        }
    }

    /// Fills the start through the array's seed, and doubles that along one axis after another.
    pub(super) unsafe fn fill_array(
        &self,
        stored: &Stored,
        target: Place,
        bytes: usize,
        pattern: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let [row, plane, _] = stored.layout.spans();
        let whole = if row <= SEED_BYTES { row } else { pattern.len() };
        let seeded = bytes.min(SEED_BYTES / whole * whole);
        // The driver accepts a copy between two layers of one array, but does not carry it out. So
        // each layer starts from the seed, unless the seed holds several.
        let part = match stored.layout.kind {
            ArrayKind::Lines | ArrayKind::Planes => plane.max(seeded / plane * plane),
            _ => bytes,
        };
        // SAFETY: the caller's promise. Only writes to the array use its seed, and each copy reads
        // only what is already filled.
        unsafe {
            self.fill(stored.seed, seeded, pattern, sink)?;
            for start in (0..bytes).step_by(part) {
                let (target, bytes) = (target.at(start), part.min(bytes - start));
                let mut filled = seeded.min(bytes);
                self.copy_array(stored.seed, target, filled, sink)?;
                for span in [row, plane, bytes].map(|span| span.min(bytes)) {
                    if span < filled && filled < bytes {
                        // Go on from a whole number of rows or planes, so that each step is one box.
                        filled -= filled % span;
                    }
                    while filled < span {
                        let step = filled.min(span - filled);
                        self.copy_array(target, target.at(filled), step, sink)?;
                        filled += step;
                    }
                }
            }
        }
        Ok(())
    }
}
