//! The threads that help with transfers: how many there are, and where they may run.
#![cfg(target_os = "linux")]

use std::num::NonZero;
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use crate::harness::*;

tests![
    helpers_have_all_cores_if_a_tied_thread_opens_the_device.isolated().when(has_several_cores),
    helpers_have_all_cores_if_the_first_thread_is_tied.isolated().when(has_several_cores),
    eight_contexts_share_one_pool_of_helpers.isolated().when(has_several_cores),
    one_staging_thread_starts_no_helper.isolated(),
];

/// Long enough to get helpers however busy the host is.
const LONG: usize = 32 * MIB;

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

fn has_several_cores(_: &Device) -> bool {
    cores() > 1
}

/// The cores that a thread may run on. 0 is the calling thread.
fn affinity(thread: libc::pid_t) -> Vec<usize> {
    // SAFETY: a set is plain bits, has the size given, and is indexed within `CPU_SETSIZE`.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        assert_eq!(libc::sched_getaffinity(thread, size_of_val(&set), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
}

fn tie_to_one_core() {
    // SAFETY: as above.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(affinity(0)[0], &mut set);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

fn helpers() -> Vec<libc::pid_t> {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let is_helper = |thread: &fs::DirEntry| {
        fs::read_to_string(thread.path().join("comm"))
            .is_ok_and(|name| name.trim() == "memlane-worker")
    };
    threads
        .filter(is_helper)
        .map(|thread| thread.file_name().to_str().unwrap().parse().unwrap())
        .collect()
}

/// A thread has its name only once it has run.
fn helpers_once_started(expected: usize) -> Vec<libc::pid_t> {
    let start = Instant::now();
    while helpers().len() < expected && start.elapsed() < Duration::from_secs(20) {
        thread::sleep(Duration::from_millis(5));
    }
    helpers()
}

fn upload(ctx: &Context) -> Outcome {
    DeviceBuffer::from_slice(ctx, &vec![1_u8; LONG])?;
    Ok(())
}

fn assert_helpers_have(all: &[usize], cores: usize) {
    let expected = cores.min(16) - 1;
    let found: Vec<_> = helpers_once_started(expected).into_iter().map(affinity).collect();
    assert_eq!(found, vec![all; expected]);
}

fn helpers_have_all_cores_if_a_tied_thread_opens_the_device(ctx: &Context) -> Outcome {
    let work = || -> Result<Context, Failure> {
        tie_to_one_core();
        let opened = ctx.device().create_context()?;
        upload(&opened).map(|()| opened)
    };
    let _keeps_helpers = thread::scope(|scope| scope.spawn(work).join().unwrap())?;
    assert_helpers_have(&affinity(0), cores());
    Ok(())
}

fn helpers_have_all_cores_if_the_first_thread_is_tied(ctx: &Context) -> Outcome {
    let (all, cores) = (affinity(0), cores());
    tie_to_one_core();
    upload(ctx)?;
    assert_helpers_have(&all, cores);
    assert_eq!(affinity(0).len(), 1, "the caller's own affinity");
    Ok(())
}

fn eight_contexts_share_one_pool_of_helpers(ctx: &Context) -> Outcome {
    let contexts = (0..8).map(|_| ctx.device().create_context()).collect::<Result<Vec<_>, _>>()?;
    thread::scope(|scope| {
        let uploads: Vec<_> = contexts.iter().map(|ctx| scope.spawn(|| upload(ctx))).collect();
        uploads.into_iter().try_for_each(|upload| upload.join().unwrap())
    })?;
    let found = helpers_once_started(1).len();
    assert!((1..cores()).contains(&found), "{found} helpers on {} cores", cores());
    Ok(())
}

fn one_staging_thread_starts_no_helper(ctx: &Context) -> Outcome {
    ctx.set_staging_threads(1);
    upload(ctx)?;
    assert_eq!(helpers().len(), 0);
    Ok(())
}
