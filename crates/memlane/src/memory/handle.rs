//! A memory object's share in its allocation.
//!
//! Most allocations only ever have one owner. Ending such an `Arc` takes two atomic operations and a
//! `free`, a third of all that allocating and dropping costs. So the emptied `Arc` is kept instead,
//! for the thread's next allocation.

use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::Allocation;

type Shell = Arc<MaybeUninit<Allocation>>;

thread_local! {
    static SPARE: Cell<Option<Shell>> = const { Cell::new(None) };
}

/// Room for an allocation, which nothing else refers to.
#[inline]
pub(super) fn shell() -> Shell {
    SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Arc::new_uninit)
}

/// An `Arc` whose weak references only tell allocations apart, and must never be upgraded.
pub(crate) struct Handle(ManuallyDrop<Arc<Allocation>>);

impl Handle {
    #[inline]
    pub(super) fn new(allocation: Arc<Allocation>) -> Self {
        Self(ManuallyDrop::new(allocation))
    }
}

impl Deref for Handle {
    type Target = Arc<Allocation>;

    #[inline]
    fn deref(&self) -> &Arc<Allocation> {
        &self.0
    }
}

impl DerefMut for Handle {
    fn deref_mut(&mut self) -> &mut Arc<Allocation> {
        &mut self.0
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut allocation = unsafe { ManuallyDrop::take(&mut self.0) };
        // ThreadSanitizer does not see fences, so tests ask in the slow way as well.
        let asks_twice = cfg!(feature = "unstable-testing");
        if !is_only_reference(&allocation)
            || (asks_twice && Arc::get_mut(&mut allocation).is_none())
        {
            return;
        }
        let raw = Arc::into_raw(allocation).cast_mut();
        // SAFETY: nothing else refers to the value, so it may be dropped here. `MaybeUninit` has the
        // same layout, and drops nothing.
        let shell = unsafe {
            raw.drop_in_place();
            Shell::from_raw(raw.cast())
        };
        let _ = SPARE.try_with(|spare| spare.set(Some(shell)));
    }
}

/// With no other strong reference, and no upgrades, neither count can rise from 1 and 0.
#[inline]
fn is_only_reference(allocation: &Arc<Allocation>) -> bool {
    let is_last = Arc::strong_count(allocation) == 1;
    // Each fence pairs with the release in other references' drops.
    std::sync::atomic::fence(Acquire);
    let is_only = is_last && Arc::weak_count(allocation) == 0;
    std::sync::atomic::fence(Acquire);
    is_only
}
