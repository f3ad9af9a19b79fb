//! Ops in a form that a queue can keep and run later.

use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use memlane_core::Result;

use super::codec;
use super::queue::Point;
use crate::backend::{
    Argument, HostFunction, Op, OwnedArgument, Pitched, Place, TableEntry, host_copy,
};

/// An op that can be run any number of times.
type Command = Box<dyn Fn() + Send + Sync>;
pub(super) type Commands = Arc<[Command]>;

/// Work that is safe to run in its turn, since making it was unsafe.
pub(super) struct Task(Work);

enum Work {
    Run(Command),
    WaitFor(Point),
    /// Goes on even if the work before the point has failed.
    WaitForEnd(Point),
}

impl Task {
    pub(super) fn wait_for(point: Point) -> Self {
        Self(Work::WaitFor(point))
    }

    pub(super) fn wait_for_end(point: Point) -> Self {
        Self(Work::WaitForEnd(point))
    }

    /// # Safety
    /// The op's memory is alive, and free of conflicting use, when the task runs.
    pub(super) unsafe fn new(op: &Op<'_>) -> Self {
        // SAFETY: the caller's promise.
        Self(Work::Run(unsafe { command(op) }))
    }

    pub(super) fn note_time(time: Arc<OnceLock<Instant>>) -> Self {
        Self(Work::Run(Box::new(move || _ = time.set(Instant::now()))))
    }

    /// Runs `commands` in order.
    pub(super) fn all_of(commands: Commands) -> Self {
        Self(Work::Run(Box::new(move || commands.iter().for_each(|command| command()))))
    }

    /// Runs the task. A wait is never skipped: later points of this queue vouch for the other's.
    pub(super) fn run(self, skip: bool) -> Result<()> {
        match self.0 {
            Work::WaitFor(point) => return point.wait(),
            Work::WaitForEnd(point) => drop(point.wait()),
            Work::Run(work) if !skip => work(),
            Work::Run(_) => {}
        }
        Ok(())
    }
}

/// # Safety
/// The op's memory is alive, and free of conflicting use, whenever the command is called.
pub(super) unsafe fn command(op: &Op<'_>) -> Command {
    match *op {
        Op::Copy { source, target, bytes } => {
            // SAFETY: the caller's promise.
            Box::new(move || unsafe { copy(source.address(), target.address(), bytes) })
        }
        Op::Fill { target, bytes, pattern } => {
            let pattern = pattern.to_vec();
            // SAFETY: the caller's promise.
            Box::new(move || unsafe { host_copy::fill(pointer(target.address()), bytes, &pattern) })
        }
        Op::CopyRegion { source, target, extent } => {
            // SAFETY: the caller's promise.
            Box::new(move || unsafe {
                host_copy::copy_strided(strided(source), strided(target), extent)
            })
        }
        Op::CopyTable { table, count, .. } => {
            // SAFETY: the caller's promise, which covers the table and all that it names.
            Box::new(move || unsafe { copy_table(table, count) })
        }
        Op::Codec { pass, plain, bytes, packed } => {
            // SAFETY: the caller's promise.
            Box::new(move || unsafe { codec::run(pass, plain.address(), bytes, packed.address()) })
        }
        Op::Launch { function, arguments, .. } => {
            let body = function.host.clone().expect("CPU kernels are closures");
            let arguments: Vec<OwnedArgument> =
                arguments.iter().map(|it| it.into_owned()).collect();
            // SAFETY: the caller's promise; the arguments were checked against the parameters.
            Box::new(move || unsafe { launch(&body, &arguments) })
        }
    }
}

fn pointer(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

fn strided(side: Pitched) -> host_copy::Strided {
    (pointer(side.start.address()), side.row, side.plane)
}

unsafe fn copy(source: usize, target: usize, bytes: usize) {
    // SAFETY: by the backend contract both ranges are live and apart.
    unsafe { ptr::copy_nonoverlapping(pointer(source), pointer(target), bytes) };
}

unsafe fn copy_table(table: Place, count: usize) {
    // SAFETY: the table is live, aligned pinned memory with `count` entries.
    let entries =
        unsafe { std::slice::from_raw_parts(table.host_ptr().cast::<TableEntry>(), count) };
    for entry in entries {
        // SAFETY: each entry names two live ranges that are apart.
        unsafe { copy(entry.source as usize, entry.target as usize, entry.bytes as usize) };
    }
}

unsafe fn launch(body: &Arc<dyn HostFunction>, kept: &[OwnedArgument]) {
    let arguments: Vec<Argument<'_>> = kept.iter().map(OwnedArgument::borrowed).collect();
    // SAFETY: the caller's promise.
    unsafe { body.call(&arguments) };
}
