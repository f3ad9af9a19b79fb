//! A mutex that ignores poisoning. No user code runs under these locks, and `Drop` must not panic.

#![forbid(unsafe_code)]

use std::sync::{self, Condvar, MutexGuard, PoisonError, TryLockError};

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lock once `ready` holds, sleeping on `signal` until then.
    pub(crate) fn lock_when(
        &self,
        signal: &Condvar,
        mut ready: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'_, T> {
        let mut guard = self.lock();
        while !ready(&mut guard) {
            guard = signal.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        guard
    }
}
