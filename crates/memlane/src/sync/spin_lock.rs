//! A spin lock, for the fastest paths, where a lock is held briefly and seldom contended.
//!
//! Unlocking is a plain store. A mutex needs a second atomic exchange there, to learn whether anyone
//! sleeps on it. The price is that nobody is woken, so a thread that finds the lock taken must poll.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::Backoff;

/// A holder that takes longer has lost its core, and may need this one.
const SPIN_TIME: Duration = Duration::from_micros(50);

/// The flag alone, which guards no value.
#[derive(Default)]
pub(super) struct RawSpinLock(AtomicBool);

impl RawSpinLock {
    pub(super) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub(super) fn lock(&self) {
        if self.0.swap(true, Acquire) {
            self.contend();
        }
    }

    #[cold]
    fn contend(&self) {
        let backoff = Backoff::new(SPIN_TIME);
        while self.0.load(Relaxed) || self.0.swap(true, Acquire) {
            backoff.snooze();
        }
    }

    #[inline]
    pub(super) fn unlock(&self) {
        self.0.store(false, Release);
    }
}

#[derive(Default)]
pub(crate) struct SpinLock<T> {
    raw: RawSpinLock,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the lock reaches the value.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { raw: RawSpinLock::new(), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        self.raw.lock();
        SpinGuard(self, PhantomData)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T> fmt::Debug for SpinLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpinLock").finish_non_exhaustive()
    }
}

pub(crate) struct SpinGuard<'a, T>(&'a SpinLock<T>, PhantomData<&'a mut T>);

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed mutably.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.raw.unlock();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn threads_lose_no_update() {
        let mut count = SpinLock::new(0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20_000).for_each(|_| *count.lock() += 1));
            }
        });
        assert_eq!(*count.get_mut(), 80_000);
    }
}
