//! The adapter on a card, or else on the stand-in driver. With neither its tests are ignored, unless
//! `MEMLANE_TEST_REQUIRE` names `cuda`.

mod borrowing;
mod checkpoints;
mod keeping;
mod lending;
mod threads;
mod transfers;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, CudaView, CudaViewMut, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use libtest_mimic::{Arguments, Trial};
use memlane::prelude::*;

type Tests<F> = &'static [(&'static str, F)];
type CardTest = fn(&Card) -> Result<()>;

macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}
use tests;

/// Both libraries, on the first card.
struct Card {
    theirs: Arc<CudaContext>,
    ours: Context,
    late_add: CudaFunction,
}

impl Card {
    fn open() -> Result<Self> {
        let ours = Device::find("cuda")?.create_context()?;
        let theirs = CudaContext::new(0)?;
        let module = theirs.load_module(Ptx::from_src(include_str!("kernels/late.ptx")))?;
        Ok(Self { late_add: module.load_function("late_add")?, theirs, ours })
    }

    /// One stream of each kind.
    fn streams(&self) -> Result<[(&'static str, Arc<CudaStream>); 3]> {
        Ok([
            ("the null stream", self.theirs.default_stream()),
            ("the per-thread stream", self.theirs.per_thread_stream()),
            ("a new stream", self.theirs.new_stream()?),
        ])
    }

    /// Keeps `stream` busy for 20 ms.
    fn delay(&self, stream: &Arc<CudaStream>) -> Result<()> {
        let (source, mut target) = (stream.alloc_zeros(1)?, stream.alloc_zeros(1)?);
        self.late_add(stream, &source.as_view(), &mut target.as_view_mut())
    }

    /// Adds `source` to `target`, 20 ms after the kernel starts.
    fn late_add(
        &self,
        stream: &CudaStream,
        source: &CudaView<'_, u32>,
        target: &mut CudaViewMut<'_, u32>,
    ) -> Result<()> {
        let len = source.len().min(target.len()) as u32;
        let grid =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the arguments are the kernel's, and it keeps within `len`.
        unsafe {
            stream.launch_builder(&self.late_add).arg(source).arg(target).arg(&len).launch(grid)
        }?;
        Ok(())
    }
}

#[track_caller]
fn assert_refused<T>(outcome: memlane::Result<T>, kind: ErrorKind, word: &str) {
    let Err(error) = outcome else { panic!("expected {kind:?}, but the call succeeded") };
    assert!(error.kind() == kind && error.to_string().contains(word), "{error:?}");
}

/// Parts of the names of the tests that need more than the stand-in has.
const NEED_A_CARD: [&str; 4] = ["another_context", "not_primary", "its_replays", "thousand"];

fn main() -> ExitCode {
    memlane_stand_in::install();
    let required = std::env::var("MEMLANE_TEST_REQUIRE")
        .is_ok_and(|list| list.to_lowercase().contains("cuda"));
    let absent = Device::find("cuda")
        .is_err_and(|error| matches!(error.kind(), ErrorKind::DriverMissing | ErrorKind::NoDevice));
    let trial = |name: String, test: Box<dyn FnOnce() -> Result<()> + Send>| {
        let is_beyond_stand_in =
            memlane_stand_in::is_installed() && NEED_A_CARD.iter().any(|part| name.contains(part));
        Trial::test(name, || test().map_err(|error| format!("{error:?}").into()))
            .with_ignored_flag((absent && !required) || is_beyond_stand_in)
    };

    // These come first, since they need a process in which nothing else holds the card.
    let mut trials: Vec<Trial> = keeping::TESTS
        .iter()
        .map(|&(name, test)| trial(format!("keeping::{name}"), Box::new(test)))
        .collect();
    for (topic, tests) in [
        ("borrowing", borrowing::TESTS),
        ("checkpoints", checkpoints::TESTS),
        ("lending", lending::TESTS),
        ("threads", threads::TESTS),
        ("transfers", transfers::TESTS),
    ] {
        trials.extend(tests.iter().map(|&(name, test)| {
            trial(format!("{topic}::{name}"), Box::new(move || test(&Card::open()?)))
        }));
    }
    // A capture affects the whole process.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let conclusion = libtest_mimic::run(&arguments, trials);
    // A leak checker would report what is kept.
    memlane_cudarc::release();
    conclusion.exit_code()
}
