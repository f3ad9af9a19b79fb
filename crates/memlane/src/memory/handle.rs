//! A memory object's share in its allocation.
//!
//! Most allocations only ever have one owner. For those the emptied `Arc` is kept for the thread's next
//! allocation, since freeing it and making another is a sixth of all that allocating and dropping costs.

use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Allocation;

type Room = Arc<MaybeUninit<Allocation>>;

thread_local! {
    static SPARE: Cell<Option<Room>> = const { Cell::new(None) };
}

/// Room for an allocation, which nothing else refers to.
#[inline]
pub(super) fn room() -> Room {
    SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Arc::new_uninit)
}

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
        if Arc::get_mut(&mut allocation).is_some() {
            let raw = Arc::into_raw(allocation).cast_mut();
            // SAFETY: nothing else refers to the value, so it may be dropped here. `MaybeUninit` has the
            // same layout, and drops nothing.
            let room = unsafe {
                raw.drop_in_place();
                Room::from_raw(raw.cast())
            };
            let _ = SPARE.try_with(|spare| spare.set(Some(room)));
        }
    }
}
