//! Finds the line and the label that an allocation is counted under.
//!
//! `#[track_caller]` cannot pass a line down through closures. So each public call that allocates
//! [enters](Caller::enter) its caller's line, and the thread remembers that until the call returns.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::sync::Arc;

thread_local! {
    static ENTERED: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
    static LABEL: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// Counts this thread's allocations under a line of the user's, until it is dropped.
#[must_use]
pub(crate) struct Caller(Option<&'static Location<'static>>);

impl Caller {
    /// Public calls use each other, so the outermost line stays.
    #[inline]
    #[track_caller]
    pub(crate) fn enter() -> Self {
        let outer = ENTERED.get();
        ENTERED.set(Some(outer.unwrap_or(Location::caller())));
        Self(outer)
    }
}

impl Drop for Caller {
    #[inline]
    fn drop(&mut self) {
        ENTERED.set(self.0);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Site {
    pub(super) location: &'static Location<'static>,
    pub(super) label: Option<Arc<str>>,
}

impl Site {
    /// The site that this thread has entered, or else the caller.
    #[track_caller]
    pub(crate) fn current() -> Self {
        // A destructor of another thread-local may allocate after the label's has run.
        let label = LABEL.try_with(|label| label.borrow().clone()).ok().flatten();
        Self { location: ENTERED.get().unwrap_or(Location::caller()), label }
    }

    /// Runs `body` with the site in force, which takes it along to another thread.
    pub(crate) fn run<R>(self, body: impl FnOnce() -> R) -> R {
        let location = ENTERED.replace(Some(self.location));
        let _outer = Entered { location, label: replace_label(self.label) };
        body()
    }
}

/// What was in force before.
struct Entered {
    location: Option<&'static Location<'static>>,
    label: Option<Arc<str>>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        ENTERED.set(self.location);
        replace_label(self.label.take());
    }
}

fn replace_label(new: Option<Arc<str>>) -> Option<Arc<str>> {
    LABEL.try_with(|label| label.replace(new)).ok().flatten()
}

/// Runs `body`, and labels the memory that this thread asks for meanwhile. The innermost label counts.
pub fn with_label<R>(label: &str, body: impl FnOnce() -> R) -> R {
    let _outer = Entered { location: ENTERED.get(), label: replace_label(Some(label.into())) };
    body()
}
