//! Running a test again in a process of its own.

use std::ffi::OsString;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::{Outcome, settings};

const ASSIGNMENT: &str = "MEMLANE_TEST_CHILD";
/// The name of the device that a child must find.
pub(super) const DEVICE: &str = "MEMLANE_TEST_CHILD_DEVICE";

/// Some OpenCL loaders cut this list short in the process's own environment, which would hide drivers from
/// a child. So it is read before any has loaded.
pub(super) static OPENCL_DRIVERS: LazyLock<Option<(&str, OsString)>> =
    LazyLock::new(|| Some("OCL_ICD_FILENAMES").zip(env::var_os("OCL_ICD_FILENAMES")));

pub(super) fn assigned_test() -> Option<String> {
    env::var(ASSIGNMENT).ok()
}

/// Whether this process was started by [`rerun`].
pub(crate) fn is_child() -> bool {
    assigned_test().is_some()
}

/// The command that runs the calling test again, on the same backend, with [`is_child`] true.
pub(crate) fn rerun() -> Command {
    let name = assigned_test().or_else(|| thread::current().name().map(str::to_owned));
    let mut command = Command::new(env::current_exe().expect("the suite can find itself"));
    command.env(ASSIGNMENT, name.expect("`rerun` is called on the test's own thread"));
    command.envs(OPENCL_DRIVERS.clone()).env_remove(DEVICE);
    command
}

/// Runs `command` and returns what it printed. It must exit with success, and in time.
#[track_caller]
pub(crate) fn succeeded(command: &mut Command) -> Outcome<String> {
    // Files, since a pipe would fill while nobody reads it.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let (mut child, start) = (command.spawn()?, Instant::now());
    while child.try_wait()?.is_none() {
        if start.elapsed() > settings::timeout() {
            child.kill()?;
        }
        thread::sleep(Duration::from_millis(2));
    }
    let status = child.wait()?;
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("the output is readable");
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(status.success(), "the child ended with {status}\n{stdout}{stderr}");
    // Tools such as Oclgrind report here, and leave the exit status alone.
    eprint!("{stderr}");
    Ok(stdout)
}
