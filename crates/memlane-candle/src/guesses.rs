//! The tensors that a builder has started to bring in before the model asks for them.

#![forbid(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The most that is loaded ahead. A larger tensor is loaded when it is asked for.
pub(crate) const MAX_BYTES: u64 = 192 << 20;
/// A tensor counts as at least this large, which bounds their number too.
const MIN_COST: u64 = 128 << 10;
/// A guess is wrong if the model has asked for this many other bytes since.
const MAX_AGE: u64 = 3 * MAX_BYTES;

/// What a tensor of `bytes` counts for against [`MAX_BYTES`].
pub(crate) fn cost(bytes: u64) -> u64 {
    bytes.max(MIN_COST)
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tensors are known by their positions, as in a [`Forecast`](crate::forecast::Forecast).
pub(crate) struct Guesses<G> {
    /// Each with its cost.
    by_position: HashMap<usize, (G, u64)>,
    /// The clock at which each was made, the oldest first. Some have been taken since.
    ages: VecDeque<(u64, usize)>,
    cost: u64,
    /// The cost of all requests so far.
    clock: u64,
}

impl<G> Default for Guesses<G> {
    fn default() -> Self {
        Self { by_position: HashMap::new(), ages: VecDeque::new(), cost: 0, clock: 0 }
    }
}

impl<G> Guesses<G> {
    /// The cost of all that are held.
    pub(crate) fn cost(&self) -> u64 {
        self.cost
    }

    /// There is no guess for that position yet.
    pub(crate) fn insert(&mut self, position: usize, cost: u64, guess: G) {
        self.by_position.insert(position, (guess, cost));
        self.ages.push_back((self.clock, position));
        self.cost += cost;
    }

    /// Takes the guess for that tensor, if there is one, and drops those that have proved wrong.
    pub(crate) fn note_request(&mut self, position: usize, cost: u64) -> Option<G> {
        // One huge tensor, such as an embedding, does not show that the guesses are wrong.
        self.clock += cost.min(MAX_BYTES);
        let (guess, oldest) = (self.take(position), self.clock.saturating_sub(MAX_AGE));
        while let Some(&(_, position)) = self.ages.front().filter(|(made, _)| *made < oldest) {
            self.take(position);
            self.ages.pop_front();
        }
        guess
    }

    fn take(&mut self, position: usize) -> Option<G> {
        let (guess, cost) = self.by_position.remove(&position)?;
        self.cost -= cost;
        Some(guess)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn into_values(self) -> impl Iterator<Item = G> {
        self.by_position.into_values().map(|(guess, _)| guess)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_outlasts_one_huge_request_but_not_a_model_that_has_moved_on() {
        let mut guesses = Guesses::default();
        guesses.insert(1, 10, 'a');
        guesses.insert(2, 20, 'b');
        assert_eq!(guesses.note_request(0, 100 * MAX_AGE), None);
        assert_eq!((guesses.note_request(1, 10), guesses.cost()), (Some('a'), 20));
        (3..5).for_each(|position| _ = guesses.note_request(position, MAX_BYTES));
        assert_eq!((guesses.cost(), guesses.note_request(2, 20)), (0, None));
    }
}
