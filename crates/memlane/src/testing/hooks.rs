//! Counting and failing backend calls, and switching safeguards off to show that tests notice.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use memlane_core::{Error, ErrorKind, Result};

use super::Call;
use crate::sync::Mutex;

/// A safeguard that a test can switch off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// A write waits for earlier reads on other streams.
    WaitForReads = 1,
    /// Any use waits for earlier writes on other streams.
    WaitForWrites = 2,
    /// A recycled block keeps its last owner's uses.
    InheritUses = 4,
    /// A pool waits for the work on a page or slab before it gives that back.
    WaitBeforeUnmap = 8,
}

/// Which calls are to fail.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    /// `None` stands for every kind.
    pub(crate) call: Option<Call>,
    /// How many matching calls succeed first.
    pub(crate) skip: u64,
    /// How many then fail.
    pub(crate) times: u64,
}

/// One context's counts, faults and switches.
#[derive(Debug, Default)]
pub struct Hooks {
    /// Off until a test asks, so that a build with hooks runs at full speed.
    watching: AtomicBool,
    counts: [AtomicU64; Call::SynchronizeQueue as usize + 1],
    fault: Mutex<Option<Fault>>,
    disabled: AtomicU8,
    pub(crate) force_mirrors: AtomicBool,
    pub(crate) open_queues: AtomicUsize,
}

impl Hooks {
    #[inline]
    pub(crate) fn observe(&self, call: Call) -> Result<()> {
        if self.watching.load(Relaxed) { self.judge(call) } else { Ok(()) }
    }

    #[cold]
    fn judge(&self, call: Call) -> Result<()> {
        self.counts[call as usize].fetch_add(1, Relaxed);
        let mut fault = self.fault.lock();
        let Some(plan) = fault.as_mut().filter(|plan| plan.call.is_none_or(|kind| kind == call))
        else {
            return Ok(());
        };
        if plan.skip > 0 {
            plan.skip -= 1;
            return Ok(());
        }
        plan.times -= 1;
        if plan.times == 0 {
            *fault = None;
        }
        Err(Error::new(ErrorKind::Driver, format!("injected fault in {call:?}")))
    }

    /// The calls of one kind since the hooks were first used.
    pub(crate) fn count(&self, call: Call) -> u64 {
        self.watching.store(true, Relaxed);
        self.counts[call as usize].load(Relaxed)
    }

    /// Sets the next fault, and returns the last one if it has not run out.
    pub(crate) fn replace_fault(&self, fault: Option<Fault>) -> Option<Fault> {
        self.watching.store(true, Relaxed);
        std::mem::replace(&mut *self.fault.lock(), fault)
    }

    pub(crate) fn disable(&self, safeguard: Safeguard) {
        self.disabled.fetch_or(safeguard as u8, Relaxed);
    }

    #[inline]
    pub(crate) fn is_disabled(&self, safeguard: Safeguard) -> bool {
        self.disabled.load(Relaxed) & safeguard as u8 != 0
    }
}
