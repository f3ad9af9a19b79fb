//! Runs the `memlane` program as a user would. What involves a device runs on every backend that is
//! present, and shows as ignored on the others unless `MEMLANE_TEST_REQUIRE` names them.

mod bench;
mod checkpoints;
mod files;
mod linux;
mod manners;
mod program;

use libtest_mimic::{Arguments, Trial};
use memlane::Device;

/// Lists test functions with their names.
macro_rules! named {
    ($($(#[$only:meta])? $test:ident),* $(,)?) => { &[$($(#[$only])? (stringify!($test), $test)),*] };
}
pub(crate) use named;

type Plain = &'static [(&'static str, fn())];
/// Each takes the name of a device.
type PerDevice = &'static [(&'static str, fn(&str))];

fn main() {
    std::sync::LazyLock::force(&program::OPENCL_DRIVERS);
    let mut trials = Vec::new();
    for &(name, test) in
        [files::PLAIN, checkpoints::PLAIN, bench::PLAIN, manners::PLAIN].iter().copied().flatten()
    {
        trials.push(trial(name.to_owned(), test));
    }
    for &(name, test) in linux::PLAIN {
        trials.push(trial(name.to_owned(), test).with_ignored_flag(!cfg!(target_os = "linux")));
    }
    let required = std::env::var("MEMLANE_TEST_REQUIRE").unwrap_or_default();
    for backend in ["cpu", "cuda", "opencl"] {
        let device = Device::find(backend).ok();
        let absent = device.is_none() && !required.split(',').any(|name| name.trim() == backend);
        let on_backend = |&(name, test): &(&str, fn(&str))| {
            trial(format!("{backend}::{name}"), move || test(backend))
        };
        let tests = [files::PER_DEVICE, checkpoints::PER_DEVICE, bench::PER_DEVICE].concat();
        trials.extend(tests.iter().map(|test| on_backend(test).with_ignored_flag(absent)));
        // Elsewhere these would take the host's own memory; `--ignored` runs them there too.
        let roomy =
            device.is_some_and(|device| device.is_gpu() && device.total_memory() > 20 << 30);
        trials.extend(files::HUGE.iter().map(|test| on_backend(test).with_ignored_flag(!roomy)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}
