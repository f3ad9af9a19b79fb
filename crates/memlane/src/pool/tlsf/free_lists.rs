//! Size classes with a two-level bitmap, so that the smallest class with a free block is found in
//! constant time, however many blocks there are.

#![forbid(unsafe_code)]

use crate::backend::ALIGNMENT;

/// Each doubling of size is cut into this many classes.
const STEPS: usize = 32;
const LEVELS: usize = 64;
/// The end of a list.
pub(super) const NONE: u32 = u32::MAX;

/// The class of a size that is a multiple of [`ALIGNMENT`]. It never falls as the size grows.
#[inline]
pub(super) fn class_of(size: usize) -> usize {
    let units = size / ALIGNMENT;
    let shift = (units | STEPS).ilog2() - STEPS.ilog2();
    shift as usize * STEPS + (units >> shift)
}

/// A class's level, and its bit among that level's steps. The remainder only spares a bounds check.
#[inline]
fn bit_of(class: usize) -> (usize, u32) {
    (class / STEPS % LEVELS, 1 << (class % STEPS))
}

/// The first free block of each class.
#[derive(Debug)]
pub(super) struct FreeLists {
    levels: u64,
    steps: [u32; LEVELS],
    /// Only as long as the classes in use need, since most allocators stay small or empty.
    heads: Vec<u32>,
}

impl Default for FreeLists {
    fn default() -> Self {
        Self { levels: 0, steps: [0; LEVELS], heads: Vec::new() }
    }
}

impl FreeLists {
    #[inline]
    pub(super) fn head(&self, class: usize) -> u32 {
        self.heads.get(class).copied().unwrap_or(NONE)
    }

    /// Makes `node` the first of its class, and returns the one that was.
    #[inline]
    pub(super) fn push(&mut self, class: usize, node: u32) -> u32 {
        let (level, bit) = bit_of(class);
        self.steps[level] |= bit;
        self.levels |= 1 << level;
        match self.heads.get_mut(class) {
            Some(head) => std::mem::replace(head, node),
            None => self.add_class(class, node),
        }
    }

    #[cold]
    fn add_class(&mut self, class: usize, node: u32) -> u32 {
        self.heads.resize(class, NONE);
        self.heads.push(node);
        NONE
    }

    /// Drops the first block of a class, which `next` followed.
    #[inline]
    pub(super) fn pop(&mut self, class: usize, next: u32) {
        self.heads[class] = next;
        if next == NONE {
            let (level, bit) = bit_of(class);
            self.steps[level] ^= bit;
            self.levels ^= u64::from(self.steps[level] == 0) << level;
        }
    }

    /// The first block of the smallest class above `class` that has one.
    #[inline]
    pub(super) fn head_above(&self, class: usize) -> u32 {
        let (mut level, _) = bit_of(class);
        let mut steps = self.steps[level] & (!1 << (class % STEPS));
        if steps == 0 {
            let levels = self.levels & (!1 << level);
            if levels == 0 {
                return NONE;
            }
            level = levels.trailing_zeros() as usize;
            steps = self.steps[level];
        }
        self.heads[level * STEPS + steps.trailing_zeros() as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_rise_by_single_steps_and_fit_the_table() {
        for units in 1..5000 {
            assert!(class_of((units + 1) * ALIGNMENT) - class_of(units * ALIGNMENT) <= 1);
        }
        assert!(class_of(usize::MAX) < LEVELS * STEPS);
    }
}
