//! One block of a group's memory.

#![forbid(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Residency, Stream};
use crate::backend::Place;
use crate::order::Pending;
use crate::pool::Lease;
use crate::sync::Mutex;
use crate::tracking::Holding;

/// The block goes back to the pool when this is dropped. Its buffer holds it, and so does a sleep or a
/// wake that is copying it, so a buffer may be dropped at any moment without waiting for those.
pub(crate) struct Member {
    pub(crate) residency: Arc<Residency>,
    pub(crate) place: Place,
    pub(crate) bytes: usize,
    /// The host's copy, in a form that only `offload` knows.
    pub(crate) copy: Mutex<Option<Box<dyn Any + Send>>>,
    /// The work that the buffer left when it was dropped.
    pub(crate) left: Mutex<Pending>,
    home: Stream,
    lease: Lease,
    /// Whether the bytes count as live, which sleeping ones do not.
    is_live: AtomicBool,
    holding: Option<Mutex<Box<Holding>>>,
    /// For each chunk, whether work that may write it has started since the last wake. Tickets order
    /// these stores with the sleep that loads them.
    written: Box<[AtomicBool]>,
}

impl Member {
    /// The bytes whose writes are noted as one.
    pub(crate) const CHUNK: usize = 32 << 20;

    /// Takes over a block of `bytes` from the group's arena. The caller has a ticket.
    pub(crate) fn new(
        home: &Stream,
        residency: &Arc<Residency>,
        lease: Lease,
        place: Place,
        bytes: usize,
    ) -> Arc<Self> {
        let member = Arc::new(Self {
            residency: Arc::clone(residency),
            place,
            bytes,
            copy: Mutex::default(),
            left: Mutex::default(),
            home: home.for_memory(),
            lease,
            is_live: true.into(),
            holding: home.shared().memory.accounting.tally.hold(bytes).map(Mutex::new),
            written: (0..bytes.div_ceil(Self::CHUNK)).map(|_| true.into()).collect(),
        });
        residency.add(&member);
        member
    }

    /// The caller has a ticket, and `range` is not empty.
    pub(crate) fn note_write(&self, range: &Range<usize>) {
        let chunks = &self.written[range.start / Self::CHUNK..range.end.div_ceil(Self::CHUNK)];
        chunks.iter().for_each(|written| written.store(true, Relaxed));
    }

    pub(crate) fn is_written(&self, chunk: usize) -> bool {
        self.written[chunk].load(Relaxed)
    }

    /// Takes the bytes out of the live ones.
    pub(crate) fn note_asleep(&self) {
        if self.is_live.swap(false, Relaxed) {
            self.home.shared().memory.accounting.remove_live(self.bytes);
            self.holding.iter().for_each(|holding| holding.lock().resize(0));
        }
    }

    /// Says that the block is mapped again, and holds what the host's copy does.
    pub(crate) fn note_awake(&self) {
        self.written.iter().for_each(|written| written.store(false, Relaxed));
        if !self.is_live.swap(true, Relaxed) {
            self.home.shared().memory.accounting.add_live(self.bytes);
            self.holding.iter().for_each(|holding| holding.lock().resize(self.bytes));
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.residency.remove(self);
        let live = if *self.is_live.get_mut() { self.bytes } else { 0 };
        self.home.shared().memory.release(
            &self.residency.arena,
            &self.lease,
            live,
            self.left.get_mut(),
        );
    }
}
