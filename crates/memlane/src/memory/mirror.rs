//! Managed memory where the driver has none to share: a host copy beside the device's.
//!
//! Each copy is refreshed whole when it is needed and the other is newer. Only a mutable borrow
//! makes a copy stale, so a refresh never writes under a live slice. The lock is held to start a
//! refresh, never to wait for one.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use memlane_core::{MemoryType, Result};

use super::Allocation;
use crate::backend::{Op, Place};
use crate::context::Stream;
use crate::order::{Access, submit};
use crate::pool::address_map::{Layer, Listing};
use crate::sync::Mutex;

const HOST: u8 = 1;
const DEVICE: u8 = 2;

pub(super) struct Mirror {
    /// First, so that it ends before the host copy can be handed out again.
    _listing: Listing,
    host: Arc<Allocation>,
    /// The copies that are up to date, or will be once their listed work has run.
    current: AtomicU8,
    refreshing: Mutex<()>,
}

impl Mirror {
    /// `host` is pinned memory of the device copy's size, which is not 0, and holds the contents.
    pub(super) fn new(host: Arc<Allocation>) -> Self {
        let start = host.place.host_ptr().addr();
        let _listing = Listing::new(Layer::Mirror, start..start + host.bytes, MemoryType::Device);
        Self { _listing, host, current: AtomicU8::new(HOST), refreshing: Mutex::default() }
    }

    /// Readies the device's copy for work on `stream`.
    pub(super) fn for_device(
        &self,
        device: &Allocation,
        stream: &Stream,
        write: bool,
    ) -> Result<()> {
        self.bring_up(DEVICE, &self.host, device, stream)?;
        if write {
            self.current.store(DEVICE, Release);
        }
        Ok(())
    }

    /// Starts to ready the host's copy, on `stream`.
    pub(super) fn start_for_host(&self, device: &Allocation, stream: &Stream) -> Result<()> {
        self.bring_up(HOST, device, &self.host, stream)
    }

    /// Readies the host's copy and waits for it.
    pub(super) fn for_host(&self, device: &Allocation, write: bool) -> Result<Place> {
        self.start_for_host(device, device.home.or_own())?;
        self.host.tracker.wait(0..self.host.bytes, write)?;
        if write {
            self.current.store(HOST, Release);
        }
        Ok(self.host.place)
    }

    fn bring_up(
        &self,
        copy: u8,
        source: &Allocation,
        target: &Allocation,
        stream: &Stream,
    ) -> Result<()> {
        let is_current = || self.current.load(Acquire) & copy != 0;
        if is_current() {
            return Ok(());
        }
        let _refreshing = self.refreshing.lock();
        if is_current() {
            return Ok(());
        }
        // Another card may have no way to the device's copy.
        let is_near = stream.shared().device == source.home.shared().device;
        let (stream, bytes) = (if is_near { stream } else { source.home.or_own() }, source.bytes);
        let accesses = [(source, false), (target, true)].map(|(side, write)| Access {
            tracker: &side.tracker,
            range: 0..bytes,
            write,
        });
        let op = Op::Copy { source: source.place, target: target.place, bytes };
        // SAFETY: the two copies are apart and equally long, and `submit` orders and lists the uses.
        submit(&stream.timeline(), accesses.into_iter(), &mut |queue| unsafe {
            queue.enqueue(&op)
        })?;
        stream.shared().count_moved(copy == DEVICE, copy == HOST, bytes);
        self.current.fetch_or(copy, Release);
        Ok(())
    }
}
