//! The thin calls on a real card, and the driver's behaviour that the code above relies on.
//!
//! A test whose library or card is absent is ignored. With `cuda` in `MEMLANE_TEST_REQUIRE`, an
//! absent card fails.

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "every test uses live handles of its own, and drains its stream before it reads or frees"
)]

mod compiler;
mod fixture;
mod memory;
mod runtime;
mod work;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use memlane_core::driver::Driver;
use memlane_core::nvrtc::Compiler;
use memlane_core::runtime::Runtime;
use memlane_core::{Error, ErrorKind, Result};

use fixture::Card;

/// Tests that each take a `T`, by name.
type Tests<T> = &'static [(&'static str, fn(&T) -> Result<()>)];

#[macro_export]
#[doc(hidden)]
macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}

fn absent<T>(outcome: Result<T>) -> bool {
    outcome
        .is_err_and(|error| matches!(error.kind(), ErrorKind::DriverMissing | ErrorKind::NoDevice))
}

fn trials<T>(
    group: &str,
    tests: Tests<T>,
    ignored: bool,
    set_up: impl Fn() -> Result<T> + Copy + Send + 'static,
) -> Vec<Trial> {
    let trial = |&(name, test): &(&str, fn(&T) -> Result<()>)| {
        Trial::test(format!("{group}::{name}"), move || Ok(test(&set_up()?)?))
            .with_ignored_flag(ignored)
    };
    tests.iter().map(trial).collect()
}

fn main() -> ExitCode {
    let required = std::env::var("MEMLANE_TEST_REQUIRE")
        .is_ok_and(|list| list.to_lowercase().contains("cuda"));
    let no_card = !required && absent(Driver::load());

    let mut all = trials("memory", memory::TESTS, no_card, Card::open);
    all.extend(trials("work", work::TESTS, no_card, Card::open));
    all.extend(trials("nvrtc", compiler::TESTS, absent(Compiler::load()), Compiler::load));
    let for_card = || Compiler::for_driver(Driver::load()?.version()?.0);
    let no_compiler = no_card || absent(for_card());
    all.extend(trials("nvrtc", compiler::CARD_TESTS, no_compiler, move || {
        Ok((Card::open()?, for_card()?))
    }));
    for major in [12, 13] {
        let load = move || {
            Runtime::from_table(
                memlane_sys::runtime::Runtime::load_major(major).map_err(Error::from)?,
            )
        };
        // A runtime newer than the driver counts as absent too.
        let ignored = no_card || absent(load().and_then(Runtime::device_count));
        let set_up = move || {
            let runtime = load()?;
            assert_eq!(runtime.version()?.0, major);
            runtime.set_device(0).map(|()| runtime)
        };
        all.extend(trials(&format!("runtime_{major}"), runtime::TESTS, ignored, set_up));
    }

    // Context flags and captures affect the whole process.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    // Held throughout, so that the context is not built again for each test.
    let _card = Card::open();
    libtest_mimic::run(&arguments, all).exit_code()
}
