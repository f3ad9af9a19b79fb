//! Ops in a form that a queue can keep and run later.

use std::ptr;
use std::sync::Arc;

use memlane_core::Result;

use super::queue::Point;
use crate::backend::{Argument, HostFunction, Op, Pitched, Place, TableEntry};

/// An op that can be run any number of times.
type Job = Box<dyn Fn() + Send + Sync>;
pub(super) type Jobs = Arc<[Job]>;

/// Work that is safe to run in its turn, since making it was unsafe.
pub(super) struct Task(Work);

enum Work {
    Run(Job),
    WaitFor(Point),
}

impl Task {
    pub(super) fn wait_for(point: Point) -> Self {
        Self(Work::WaitFor(point))
    }

    /// # Safety
    /// The op's memory is alive, and free of conflicting use, when the task runs.
    pub(super) unsafe fn new(op: &Op<'_>) -> Self {
        // SAFETY: the caller's promise.
        Self(Work::Run(unsafe { job(op) }))
    }

    /// Runs `jobs` in order.
    pub(super) fn all_of(jobs: Jobs) -> Self {
        Self(Work::Run(Box::new(move || jobs.iter().for_each(|job| job()))))
    }

    /// Runs the task. A wait is never skipped: later points of this queue vouch for the other's.
    pub(super) fn run(self, skip: bool) -> Result<()> {
        match self.0 {
            Work::WaitFor(point) => return point.wait(),
            Work::Run(work) if !skip => work(),
            Work::Run(_) => {}
        }
        Ok(())
    }
}

/// # Safety
/// The op's memory is alive, and free of conflicting use, whenever the job is called.
pub(super) unsafe fn job(op: &Op<'_>) -> Job {
    match *op {
        Op::Copy { source, target, bytes } => {
            // SAFETY: the caller's promise.
            Box::new(move || unsafe { copy(source.address(), target.address(), bytes) })
        }
        Op::Fill { target, bytes, pattern } => {
            let pattern = pattern.to_vec();
            // SAFETY: the caller's promise.
            Box::new(move || unsafe {
                crate::bytes::fill(pointer(target.address()), bytes, &pattern)
            })
        }
        Op::CopyRegion { source, target, extent } => {
            // SAFETY: the caller's promise.
            Box::new(move || unsafe { copy_region(source, target, extent) })
        }
        Op::CopyTable { table, count, .. } => {
            // SAFETY: the caller's promise, which covers the table and all that it names.
            Box::new(move || unsafe { copy_table(table, count) })
        }
        Op::Launch { function, arguments, .. } => {
            let body = function.host.clone().expect("CPU kernels are closures");
            let arguments: Vec<Kept> = arguments.iter().map(Kept::new).collect();
            // SAFETY: the caller's promise; the arguments were checked against the parameters.
            Box::new(move || unsafe { launch(&body, &arguments) })
        }
    }
}

/// An argument that borrows nothing.
enum Kept {
    Value(Vec<u8>),
    Other(Argument<'static>),
}

impl Kept {
    fn new(argument: &Argument<'_>) -> Self {
        match *argument {
            Argument::Value(bytes) => Self::Value(bytes.to_vec()),
            Argument::Buffer { start, bytes } => Self::Other(Argument::Buffer { start, bytes }),
            Argument::Texture { array, layout, sampling } => {
                Self::Other(Argument::Texture { array, layout, sampling })
            }
        }
    }
}

fn pointer(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

unsafe fn copy(source: usize, target: usize, bytes: usize) {
    // SAFETY: by the backend contract both ranges are live and apart.
    unsafe { ptr::copy_nonoverlapping(pointer(source), pointer(target), bytes) };
}

unsafe fn copy_region(source: Pitched, target: Pitched, [width, rows, planes]: [usize; 3]) {
    for plane in 0..planes {
        for row in 0..rows {
            let start = |side: Pitched| side.start.address() + plane * side.plane + row * side.row;
            // SAFETY: every row of the region is in bounds on both sides.
            unsafe { copy(start(source), start(target), width) };
        }
    }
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

unsafe fn launch(body: &Arc<dyn HostFunction>, kept: &[Kept]) {
    let arguments: Vec<Argument<'_>> = kept
        .iter()
        .map(|argument| match argument {
            Kept::Value(bytes) => Argument::Value(bytes),
            Kept::Other(argument) => *argument,
        })
        .collect();
    // SAFETY: the caller's promise.
    unsafe { body.call(&arguments) };
}
