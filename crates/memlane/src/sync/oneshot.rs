//! A value that is set once, and that tasks and threads wait for.
//!
//! Wakers are user code, so each is cloned, woken and dropped with no lock held.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::sync::Condvar;
use std::task::{Poll, Waker};

use super::{Mutex, threads};

/// Tells one future's waker from those of the others that wait for the same value.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(test), derive(PartialEq, Eq, PartialOrd, Ord))]
pub(crate) struct WakerKey(u64);

pub(crate) struct Oneshot<T> {
    state: Mutex<State<T>>,
    filled: Condvar,
}

struct State<T> {
    value: Option<T>,
    wakers: BTreeMap<WakerKey, Waker>,
    last_key: u64,
}

impl<T> Oneshot<T> {
    pub(crate) fn new() -> Self {
        let state = State { value: None, wakers: BTreeMap::new(), last_key: 0 };
        Self { state: Mutex::new(state), filled: Condvar::new() }
    }

    /// Sets the value, and returns the call that wakes the waiting tasks. The two are apart so that
    /// the caller can let go of what it holds before user code runs.
    #[must_use = "no task is woken until the result is called"]
    pub(crate) fn set(&self, value: T) -> impl FnOnce() + use<T> {
        let mut state = self.state.lock();
        state.value = Some(value);
        let wakers = mem::take(&mut state.wakers);
        drop(state);
        self.filled.notify_all();
        move || wakers.into_values().for_each(threads::wake)
    }

    /// Blocks until there is a value.
    pub(crate) fn wait(&self) {
        drop(self.state.lock_when(&self.filled, |state| state.value.is_some()));
    }

    /// Gives what `read` takes or clones of the value. If that is nothing, `waker` replaces the
    /// one that `key` stands for.
    pub(crate) fn poll(
        &self,
        key: &mut Option<WakerKey>,
        waker: &Waker,
        read: fn(&mut Option<T>) -> Option<T>,
    ) -> Poll<T> {
        self.remove_waker(key);
        let waker = waker.clone();
        let mut state = self.state.lock();
        if let Some(value) = read(&mut state.value) {
            return Poll::Ready(value);
        }
        state.last_key += 1;
        let key = *key.insert(WakerKey(state.last_key));
        state.wakers.insert(key, waker);
        Poll::Pending
    }

    /// Drops the waker that `key` stands for, if there is one.
    pub(crate) fn remove_waker(&self, key: &mut Option<WakerKey>) {
        let waker = key.take().and_then(|key| self.state.lock().wakers.remove(&key));
        drop(waker);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::cmp::Ordering;

    use super::*;

    thread_local!(static COMPARISONS: Cell<usize> = const { Cell::new(0) });

    impl Ord for WakerKey {
        fn cmp(&self, other: &Self) -> Ordering {
            COMPARISONS.set(COMPARISONS.get() + 1);
            self.0.cmp(&other.0)
        }
    }

    impl PartialOrd for WakerKey {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }

    impl PartialEq for WakerKey {
        fn eq(&self, other: &Self) -> bool {
            self.cmp(other).is_eq()
        }
    }

    impl Eq for WakerKey {}

    #[test]
    fn a_future_finds_its_waker_without_looking_at_all_the_others() {
        let (oneshot, mut keys) = (Oneshot::<()>::new(), vec![None; 40_000]);
        for _ in 0..2 {
            for key in &mut keys {
                assert!(oneshot.poll(key, Waker::noop(), Option::take).is_pending());
            }
        }
        keys.iter_mut().rev().for_each(|key| oneshot.remove_waker(key));
        assert!(COMPARISONS.get() < 200 * keys.len(), "{} comparisons", COMPARISONS.get());
    }
}
