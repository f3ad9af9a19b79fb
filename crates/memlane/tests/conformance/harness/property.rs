//! Property tests that try the same cases on every run, and shrink the one that fails.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

use super::{Kind, Outcome, scaled};

/// Tries `check` on `cases` values, fewer under a slow tool.
#[track_caller]
pub(crate) fn for_all<S: Strategy>(cases: usize, values: S, check: impl Fn(S::Value) -> Outcome) {
    let config = Config {
        cases: scaled(cases).max(8) as u32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    let check = |value| check(value).map_err(|failure| TestCaseError::fail(failure.to_string()));
    if let Err(error) = TestRunner::new(config).run(&values, check) {
        panic!("{error}");
    }
}

pub(crate) fn any_kind() -> impl Strategy<Value = Kind> {
    proptest::sample::select(&Kind::ALL[..])
}
