//! What the environment asks of the suite. A value that makes no sense stops the run.

use std::env;
use std::time::Duration;

use memlane::BackendKind;

/// The whole number in the variable `name`, if it is set.
pub(crate) fn number(name: &str) -> Option<u64> {
    let text = env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} is {text:?}, not a whole number")))
}

/// A large size or count, made smaller for slow tools. It is never 0.
pub(crate) fn scaled(amount: usize) -> usize {
    (amount / number("MEMLANE_TEST_SCALE").unwrap_or(1).max(1) as usize).max(1)
}

/// For [`Test::when`](super::Test::when), on a test whose sizes cannot be scaled.
pub(crate) fn is_full_size(_: &memlane::Device) -> bool {
    scaled(2) == 2
}

/// For [`Test::when`](super::Test::when), on a test that no sanitizer can follow.
pub(crate) fn is_unwatched(_: &memlane::Device) -> bool {
    !under_sanitizer()
}

pub(super) fn under_sanitizer() -> bool {
    number("MEMLANE_TEST_SANITIZER").is_some_and(|value| value != 0)
}

pub(super) fn timeout() -> Duration {
    let long_run = number("MEMLANE_TEST_OPERATIONS").unwrap_or(0) / 1000;
    Duration::from_secs(number("MEMLANE_TEST_TIMEOUT").unwrap_or(120 + long_run))
}

pub(super) fn required_backends() -> Vec<BackendKind> {
    let find = |name: &str| {
        let mut all = BackendKind::ALL.iter().copied();
        all.find(|backend| backend.to_string().eq_ignore_ascii_case(name))
            .unwrap_or_else(|| panic!("MEMLANE_TEST_REQUIRE names {name:?}, which is no backend"))
    };
    let list = env::var("MEMLANE_TEST_REQUIRE").unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(find).collect()
}
