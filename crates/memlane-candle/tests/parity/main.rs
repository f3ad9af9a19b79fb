//! Each call beside the candle call that it replaces, on every device. The tests of a card need the
//! `cuda` feature, and are ignored without a card unless `MEMLANE_TEST_REQUIRE` names `cuda`.
//! `.ci/without-toolkit` runs those that launch none of candle's kernels on the stand-in driver.

mod builders;
#[cfg(feature = "cuda")]
mod captures;
#[cfg(feature = "cuda")]
mod card;
mod files;
mod fixture;
mod gguf;
mod offload;
mod transfers;
mod usage;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use candle_core::Device;
use libtest_mimic::{Arguments, Failed, Trial};

type Tests = &'static [(&'static str, fn(&Device) -> Result<()>)];

macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}
use tests;

/// The tests that launch candle's kernels.
const NEED_KERNELS: [&str; 6] = [
    "every_conversion_equals_candles",
    "a_gradient_passes_through_a_move",
    "matmul_on_loaded_tensors_equals_candles",
    "a_builder_converts_to_its_type",
    "a_parked_llama_gives_the_logits_of_a_resident_one",
    "any_budget_gives_the_output_of_the_resident_model",
];

fn is_stand_in() -> bool {
    env::var_os("MEMLANE_TEST_NO_KERNELS").is_some()
}

fn main() -> ExitCode {
    let is_required =
        env::var("MEMLANE_TEST_REQUIRE").is_ok_and(|list| list.to_lowercase().contains("cuda"));
    let devices = [
        ("cpu", Ok(Device::Cpu)),
        ("cuda", Device::new_cuda(0)),
        ("cuda_with_stream", Device::new_cuda_with_stream(0)),
    ];
    let mut trials = Vec::new();
    for (device_name, device) in devices {
        let device = device.map_err(|error| error.to_string());
        let is_absent = device.is_err() && !(is_required && cfg!(feature = "cuda"));
        let topics = [
            ("builders", builders::TESTS),
            ("files", files::TESTS),
            ("gguf", gguf::TESTS),
            ("offload", offload::TESTS),
            ("transfers", transfers::TESTS),
            #[cfg(feature = "cuda")]
            ("card", if device_name == "cpu" { &[] } else { card::TESTS }),
            #[cfg(feature = "cuda")]
            ("captures", if device_name == "cpu" { &[] } else { captures::TESTS }),
        ];
        let mut add = |name: String, test: fn(&Device) -> Result<()>, is_ignored| {
            let device = device.clone();
            let run = move || test(&device?).map_err(|error| Failed::from(format!("{error:?}")));
            trials.push(Trial::test(name, run).with_ignored_flag(is_ignored));
        };
        for (topic, tests) in topics {
            for &(name, test) in tests {
                let lacks_kernels =
                    device_name != "cpu" && is_stand_in() && NEED_KERNELS.contains(&name);
                add(format!("{device_name}::{topic}::{name}"), test, is_absent || lacks_kernels);
            }
        }
        let name = format!("{device_name}::builders::published_models_equal_candles");
        let lacks_models = env::var_os(builders::MODELS).is_none();
        add(name, builders::published_models_equal_candles, is_absent || lacks_models);
    }
    // Some tests watch the card's free memory.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}
