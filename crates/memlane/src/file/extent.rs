//! Which bytes of a file go to one target, and what happens to them on the way.

#![forbid(unsafe_code)]

use std::ops::Range;

/// Bytes of a file: one run, or runs of equal length at regular distances, as a slice of a tensor's
/// columns is. The target gets them one after another.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    /// Where the first run starts in the file.
    pub(crate) offset: u64,
    /// The bytes in each run.
    pub(crate) run: usize,
    /// How the runs repeat, the innermost first. Each stride passes all that it repeats.
    pub(crate) repeats: Vec<Repeat>,
    /// With one, a run is a whole number of its elements.
    pub(crate) conversion: Option<Conversion>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Repeat {
    pub(crate) count: usize,
    /// The bytes from the start of one to the start of the next.
    pub(crate) stride: u64,
}

/// A change of element type. Both sizes are powers of two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conversion {
    pub(crate) stored_size: usize,
    pub(crate) loaded_size: usize,
    /// Converts all the elements of the first slice into the second. Neither need be aligned.
    pub(crate) convert: fn(&[u8], &mut [u8]),
    /// The same within one slice, if the two sizes are equal.
    pub(crate) in_place: Option<fn(&mut [u8])>,
}

impl Extent {
    pub(crate) fn contiguous(offset: u64, bytes: usize) -> Self {
        Self { offset, run: bytes, repeats: Vec::new(), conversion: None }
    }

    /// Whether the target gets a range of the file just as it is.
    pub(super) fn is_plain(&self) -> bool {
        self.repeats.is_empty() && self.conversion.is_none()
    }

    /// The bytes between a run and the next, or 0 if there is only one.
    pub(super) fn gap(&self) -> u64 {
        self.repeats.first().map_or(0, |repeat| repeat.stride - self.run as u64)
    }

    /// The size of its target.
    pub(crate) fn loaded_bytes(&self) -> usize {
        self.loaded(self.repeats.iter().fold(self.run, |bytes, repeat| bytes * repeat.count))
    }

    /// The bytes of the target that so many of the file's become.
    pub(super) fn loaded(&self, stored: usize) -> usize {
        self.conversion.map_or(stored, |sizes| stored / sizes.stored_size * sizes.loaded_size)
    }

    /// The ranges of the file that fill `part` of the target, in order. `part` cuts no element.
    /// None is longer than `longest`, which is a whole number of elements.
    pub(super) fn ranges(
        &self,
        part: Range<usize>,
        longest: usize,
    ) -> impl Iterator<Item = Range<u64>> + Clone {
        let [mut at, end] = [part.start, part.end].map(|loaded| {
            self.conversion.map_or(loaded, |sizes| loaded / sizes.loaded_size * sizes.stored_size)
        });
        std::iter::from_fn(move || {
            if at == end {
                return None;
            }
            let (mut index, within) = (at / self.run, at % self.run);
            let mut start = self.offset + within as u64;
            for repeat in &self.repeats {
                start += (index % repeat.count) as u64 * repeat.stride;
                index /= repeat.count;
            }
            let bytes = (self.run - within).min(end - at).min(longest);
            at += bytes;
            Some(start..start + bytes as u64)
        })
    }
}
