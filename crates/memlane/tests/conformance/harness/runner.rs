//! Runs each test on each backend, one at a time: flags, free memory and stalls affect a whole card.

use std::panic;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::Builder;

use libtest_mimic::{Arguments, Failed, Trial};
use memlane::prelude::*;

use super::{Failure, Outcome, Test, child, settings, stand_in};

/// A backend's device, or why it has none.
struct Subject {
    backend: BackendKind,
    device: memlane::Result<Device>,
    /// Keeps the driver from closing the device between tests, which is slow.
    keeper: OnceLock<Option<Context>>,
}

impl Subject {
    fn find(backend: BackendKind) -> Self {
        let device = backend.devices().map(|devices| {
            let gpu = devices.iter().find(|device| device.is_gpu());
            gpu.unwrap_or(&devices[0]).clone()
        });
        Self { backend, device, keeper: OnceLock::new() }
    }

    /// A broken driver is not an absent one: its tests run, and fail.
    fn is_absent(&self) -> bool {
        let kind = self.device.as_ref().err().map(memlane::Error::kind);
        matches!(kind, Some(ErrorKind::DriverMissing | ErrorKind::NoDevice))
    }

    fn run_here(&self, test: &Test) -> Outcome {
        (test.body)(&self.device.clone()?.create_context()?)
    }

    fn run(&self, test: &Test) -> Outcome {
        let device = self.device.clone()?;
        if !test.isolated {
            self.keeper.get_or_init(|| device.create_context().ok());
            return self.run_here(test);
        }
        let mut command = child::rerun();
        if let Some(settings) = test.stand_in {
            let folder = stand_in::folder().ok_or(Failure("there is no stand-in driver".into()))?;
            command.env("LD_LIBRARY_PATH", folder).envs(settings.iter().copied());
        } else {
            command.env(child::DEVICE, device.name());
        }
        if test.unclean {
            command.env("LSAN_OPTIONS", "detect_leaks=0");
        }
        print!("{}", child::succeeded(&mut command)?);
        Ok(())
    }
}

pub(crate) fn run() -> ExitCode {
    LazyLock::force(&child::OPENCL_DRIVERS);
    let required = settings::required_backends();
    if !required.contains(&BackendKind::Cuda) {
        stand_in::install();
    }
    if let Some(name) = child::assigned_test() {
        return run_as_child(&name);
    }
    let mut trials = Vec::new();
    for &backend in BackendKind::ALL.iter() {
        let subject = Arc::new(Subject::find(backend));
        let excused = subject.is_absent() && !required.contains(&backend);
        for test in inventory::iter::<Test> {
            let ignored = excused || !test.applies(backend, subject.device.as_ref().ok());
            let subject = Arc::clone(&subject);
            let trial = Trial::test(test.name(backend), move || supervise(subject, test));
            trials.push(trial.with_ignored_flag(ignored));
        }
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Runs a test on a thread that bears its name, so that a hang fails it and spares the others.
fn supervise(subject: Arc<Subject>, test: &'static Test) -> Result<(), Failed> {
    let (running, ended) = mpsc::channel::<()>();
    let thread = Builder::new().name(test.name(subject.backend)).spawn(move || {
        let _running = running;
        subject.run(test)
    })?;
    // A child's own limit passes first, so that it is ended and its output is shown.
    let limit = settings::timeout().mul_f32(1.1);
    if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
        return Err(format!("still running after {} seconds", limit.as_secs()).into());
    }
    Ok(thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?)
}

fn run_as_child(name: &str) -> ExitCode {
    let mut pairs = BackendKind::ALL
        .iter()
        .flat_map(|&backend| inventory::iter::<Test>().map(move |test| (backend, test)));
    let (backend, test) =
        pairs.find(|(backend, test)| test.name(*backend) == name).expect("no test has that name");
    let subject = Subject::find(backend);
    if let (Ok(found), Ok(wanted)) = (&subject.device, std::env::var(child::DEVICE)) {
        assert_eq!(found.name(), wanted, "the child found another device than its parent");
    }
    match subject.run_here(test) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
