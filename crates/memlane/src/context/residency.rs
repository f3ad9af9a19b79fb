//! Whether a group's memory may be used, and who is using it.
//!
//! Everywhere else, Rust's borrows keep memory from being freed while a call starts work on it. A group
//! goes to sleep through a shared reference, and knows nothing of the borrows of its buffers. So each
//! call on a group's memory has a [`Ticket`], from before it enqueues until it has listed its work. A
//! sleep first refuses new tickets, then waits for those that are out, and then for the listed work.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Weak};
use std::thread::{self, ThreadId};

use memlane_core::{Error, ErrorKind, Result};

use super::Member;
use crate::order::{Pending, Stamp};
use crate::os::Process;
use crate::pool::Arena;
use crate::sync::Mutex;

/// What a ticket is for. Each of the first four is made of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// One submission, or one allocation.
    Submit,
    /// A staged transfer.
    Transfer,
    /// A call that makes transfers. Both kinds may run the user's callbacks meanwhile.
    Call,
    /// A transfer that waits its turn, or runs, on another thread.
    Queued,
    /// Another library has the address. It may keep it for any time, so a sleep fails instead of waiting.
    Loan,
}

/// What a group shares with its buffers.
pub(crate) struct Residency {
    /// Its pages belong to the group alone.
    pub(crate) arena: Arc<Arena>,
    /// Changed only under the lock.
    closed: AtomicBool,
    state: Mutex<State>,
    returned: Condvar,
    process: Process,
}

#[derive(Default)]
struct State {
    /// By [`Activity`].
    tickets: [usize; 5],
    /// The thread of each transfer and call.
    callers: Vec<ThreadId>,
    /// On any stream, on dropped buffers too, and by a block's earlier owners.
    work: Pending,
    /// By address.
    members: BTreeMap<usize, Weak<Member>>,
}

impl Residency {
    pub(crate) fn new(arena: Arc<Arena>) -> Self {
        Self {
            arena,
            closed: false.into(),
            state: Mutex::default(),
            returned: Condvar::new(),
            process: Process::current(),
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// Keeps the group's memory mapped until the result is dropped.
    pub(crate) fn enter(self: &Arc<Self>, activity: Activity) -> Result<Ticket> {
        let mut state = self.state.lock();
        // A call that began before the sleep may finish, and so may start its parts. The largest kind
        // that is still out cannot be renewed, so the sleep's wait ends.
        let larger = state.tickets.get(activity as usize + 1..).unwrap_or_default();
        if self.is_closed() && larger.iter().all(|&count| count == 0) {
            let message = "the memory belongs to a group that is asleep; wake the group first";
            return Err(Error::new(ErrorKind::Asleep, message));
        }
        state.tickets[activity as usize] += 1;
        let may_call_back = matches!(activity, Activity::Transfer | Activity::Call);
        let caller = may_call_back.then(|| thread::current().id());
        state.callers.extend(caller);
        Ok(Ticket { residency: Arc::clone(self), activity, caller, work: None })
    }

    /// Makes a sleep wait for the work that earlier owners left on a new block. The caller has a ticket.
    pub(crate) fn follow(&self, inherited: &Pending) {
        if !inherited.is_empty() {
            self.state.lock().work.absorb(&mut inherited.unfinished());
        }
    }

    /// Whether this thread is inside a call on the group's memory, which a sleep would wait for.
    pub(crate) fn is_inside_call(&self) -> bool {
        let thread = thread::current().id();
        self.state.lock().callers.contains(&thread)
    }

    /// Refuses all further use, and waits until the device has finished with the memory. After an error
    /// the group is open as before.
    pub(crate) fn close(&self) -> Result<()> {
        let state = self.state.lock();
        if state.tickets[Activity::Loan as usize] > 0 {
            let message =
                "the group cannot sleep while its memory is lent, or while an export of it lives";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        self.closed.store(true, Relaxed);
        drop(state);
        let work = self.state.lock_when(&self.returned, |it| it.tickets == [0; 5]).work.clone();
        work.wait().inspect_err(|_| self.open())
    }

    pub(crate) fn open(&self) {
        let _state = self.state.lock();
        self.closed.store(false, Relaxed);
    }

    /// The live buffers. None gives its block back while the result holds it.
    pub(crate) fn members(&self) -> Vec<Arc<Member>> {
        self.state.lock().members.values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn add(&self, member: &Arc<Member>) {
        self.state.lock().members.insert(member.place.address(), Arc::downgrade(member));
    }

    pub(super) fn remove(&self, member: &Member) {
        self.state.lock().members.remove(&member.place.address());
    }
}

impl Drop for Residency {
    fn drop(&mut self) {
        self.arena.abandon();
    }
}

/// Stands for a call in progress on a group's memory.
pub(crate) struct Ticket {
    residency: Arc<Residency>,
    activity: Activity,
    caller: Option<ThreadId>,
    work: Option<Stamp>,
}

impl Ticket {
    pub(crate) fn is_for(&self, residency: &Arc<Residency>) -> bool {
        Arc::ptr_eq(&self.residency, residency)
    }

    /// Ends the call, whose work on the device ends with `work`.
    pub(crate) fn finish(mut self, work: Stamp) {
        self.work = Some(work);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.residency.process.is_current() {
            return;
        }
        let mut state = self.residency.state.lock();
        if let Some(work) = self.work.take() {
            state.work.prune();
            state.work.add(work);
        }
        if let Some(at) = state.callers.iter().position(|&thread| Some(thread) == self.caller) {
            state.callers.swap_remove(at);
        }
        state.tickets[self.activity as usize] -= 1;
        if self.residency.is_closed() {
            self.residency.returned.notify_all();
        }
    }
}
