//! Assertions whose failure says enough to be understood from a log alone.

use std::cell::Cell;
use std::fmt::{self, Debug, Display};
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Once;

use bytemuck::Pod;
use memlane::ErrorKind;

/// What a test returns. `?` takes any error, and notes its line.
pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure(pub(crate) String);

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(format!("{}: {error:?}", Location::caller()))
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Compares bit for bit, and shows the first difference, not the whole of both.
#[track_caller]
pub(crate) fn assert_same<T: Pod + Debug>(actual: &[T], expected: &[T], what: impl Display) {
    if let Some(difference) = difference(actual, expected) {
        panic!("{what}: {difference}");
    }
}

pub(crate) fn difference<T: Pod + Debug>(actual: &[T], expected: &[T]) -> Option<String> {
    let len = actual.len();
    if len != expected.len() {
        return Some(format!("found {len} elements, expected {}", expected.len()));
    }
    if bytemuck::cast_slice::<T, u8>(actual) == bytemuck::cast_slice::<T, u8>(expected) {
        return None;
    }
    let differs =
        |&at: &usize| bytemuck::bytes_of(&actual[at]) != bytemuck::bytes_of(&expected[at]);
    let mut wrong = (0..len).filter(differs);
    let first = wrong.next()?;
    let (last, shown) = (wrong.next_back().unwrap_or(first), first..len.min(first + 4));
    Some(format!(
        "of {len} elements, the first wrong one is {first} and the last is {last}: found {:?}, expected {:?}",
        &actual[shown.clone()],
        &expected[shown],
    ))
}

/// Checks that `result` is an error of `kind` whose message has each of `words`.
#[track_caller]
pub(crate) fn assert_refused<T>(result: memlane::Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is missing from: {error}");
    }
}

/// Checks that `action` panics, keeps that out of the log, and returns the message.
#[track_caller]
pub(crate) fn assert_panics<T>(action: impl FnOnce() -> T) -> String {
    thread_local!(static EXPECTED: Cell<bool> = const { Cell::new(false) });
    static FILTER: Once = Once::new();
    FILTER.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !EXPECTED.get() {
                report(info);
            }
        }));
    });
    EXPECTED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(action));
    EXPECTED.set(false);
    let Err(payload) = outcome else { panic!("expected a panic, but the call returned") };
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or_default().to_owned()
}
