//! A block of memory, the unfinished work on it, and what must be given back when it ends.

use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, HostAccess, KernelAccess, Result};

use super::mirror::Mirror;
use crate::backend::{ALIGNMENT, Place, Space};

use crate::backend::Owner;
use crate::context::{Member, Stream};
use crate::diagnostics::trace;
use crate::order::{Pending, Tracker};
use crate::pool::{Block, Lease};
use crate::sync::threads;
use crate::tracking::Holding;

pub(crate) struct Allocation {
    pub(crate) place: Place,
    pub(crate) bytes: usize,
    pub(crate) tracker: Tracker,
    backing: Backing,
    /// The stream that it was made on, which keeps the context alive until the backing has dropped.
    pub(crate) home: Stream,
    /// Whether the bytes are only lent to us, so that no work on them may outlast its call.
    pub(crate) borrowed: bool,
    /// Whether it is a growable buffer's range of addresses.
    pub(super) growable: bool,
    pub(crate) limits: Limits,
    /// The host's copy, if this is the device's copy of managed memory.
    pub(super) mirror: Option<Box<Mirror>>,
    /// A pooled block's part in the report of who holds memory, while that is tracked.
    holding: Option<Box<Holding>>,
}

/// Where the bytes came from.
#[derive(Default)]
pub(crate) enum Backing {
    #[default]
    Nothing,
    DevicePool(Lease),
    PinnedPool(Lease),
    Group(Arc<Member>),
    /// Dropped once all work has finished, or leaked if that cannot be shown.
    Owned(Owner),
}

/// What kernels and the host may do with an allocation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) kernel: KernelAccess,
    pub(crate) host: HostAccess,
    /// Whether it stands for a device's buffer, even where it is pinned memory.
    pub(crate) is_configured: bool,
}

impl Allocation {
    #[inline]
    pub(crate) fn new(home: &Stream, place: Place, bytes: usize, backing: Backing) -> Self {
        Self {
            place,
            bytes,
            home: home.for_memory(),
            tracker: Tracker::default(),
            backing,
            borrowed: false,
            growable: false,
            limits: Limits::default(),
            mirror: None,
            holding: None,
        }
    }

    /// Whether the host has a copy of its own.
    pub(crate) fn is_mirrored(&self) -> bool {
        self.mirror.is_some()
    }

    /// Whether a card that is connected to its own may run kernels on it. Of memory that memlane did
    /// not map or allocate itself, that is not known.
    pub(crate) fn is_open_to_peers(&self) -> bool {
        self.is_pooled() || self.growable
    }

    pub(crate) fn empty(home: &Stream, space: Space) -> Self {
        Self::new(home, Place::nowhere(space), 0, Backing::Nothing)
    }

    /// The bytes in a new allocation of `len` values, if one can be made at all.
    #[inline]
    pub(crate) fn size_for<T>(home: &Stream, len: usize) -> Result<usize> {
        home.shared().gate.check()?;
        if align_of::<T>() > ALIGNMENT {
            let message = format!(
                "elements may need an alignment of at most {ALIGNMENT} bytes, not {}",
                align_of::<T>()
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        size_of_slice::<T>(len)
    }

    /// Device memory from the pool, which holds whatever it held.
    #[inline]
    pub(crate) fn on_device(home: &Stream, bytes: usize) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::empty(home, Space::Device));
        }
        Ok(Self::of_block(home, home.shared().memory.allocate(home.arena(), bytes)?, bytes))
    }

    /// Pinned memory from the pool, and whether it is known to hold zeros.
    pub(crate) fn pinned(home: &Stream, bytes: usize) -> Result<(Self, bool)> {
        if bytes == 0 {
            return Ok((Self::empty(home, Space::Pinned), true));
        }
        let shared = home.shared();
        let block = shared.pinned.allocate(&shared.pinned_arena, bytes)?;
        let zeroed = block.zeroed;
        Ok((Self::of_block(home, block, bytes), zeroed))
    }

    /// Takes over a block that `home`'s pool handed out for `bytes`.
    pub(crate) fn of_block(home: &Stream, block: Block, bytes: usize) -> Self {
        let Block { lease, place, mut pending, .. } = block;
        trace!(bytes, space = ?place.space, "allocation");
        let (pool, backing) = match place.space {
            Space::Pinned => (&home.shared().pinned, Backing::PinnedPool(lease)),
            _ => (&home.shared().memory, Backing::DevicePool(lease)),
        };
        let mut allocation = Self::new(home, place, bytes, backing);
        allocation.holding = pool.accounting.tally.hold(bytes);
        allocation.tracker.inherit(&mut pending, bytes);
        allocation
    }

    /// What its group knows of it, if it has one.
    #[inline]
    pub(crate) fn member(&self) -> Option<&Arc<Member>> {
        if let Backing::Group(member) = &self.backing { Some(member) } else { None }
    }

    pub(crate) fn is_pooled(&self) -> bool {
        matches!(self.backing, Backing::DevicePool(_) | Backing::PinnedPool(_) | Backing::Group(_))
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        let shared = self.home.shared();
        if shared.gate.is_forked() {
            return mem::forget((mem::take(&mut self.backing), self.mirror.take()));
        }
        trace!(bytes = self.bytes, space = ?self.place.space, "release");
        let mut pending = Pending::default();
        self.tracker.hand_over(&mut pending);
        // Moving a lease out would add a sixth to the time of allocating and dropping.
        match &mut self.backing {
            Backing::Nothing => {}
            Backing::Group(member) => member.left.lock().absorb(&mut pending),
            Backing::DevicePool(lease) => {
                shared.memory.release(self.home.arena(), lease, self.bytes, &mut pending)
            }
            Backing::PinnedPool(lease) => {
                shared.pinned.release(&shared.pinned_arena, lease, self.bytes, &mut pending)
            }
            Backing::Owned(owner) => {
                // Work on borrowed memory ended within each call, and a leak would outlast the memory itself.
                let (owner, borrowed) = (mem::replace(owner, Box::new(())), self.borrowed);
                threads::clean_up(Box::new(move || match borrowed || pending.wait().is_ok() {
                    true => drop(owner),
                    false => mem::forget(owner),
                }));
            }
        }
    }
}

// The owner is never looked at, and no user code runs while the rest is half changed.
impl UnwindSafe for Allocation {}
impl RefUnwindSafe for Allocation {}

/// The bytes in `len` values of `T`, which like a `Vec`'s may not pass `isize::MAX`.
#[inline]
pub(crate) fn size_of_slice<T>(len: usize) -> Result<usize> {
    match len.checked_mul(size_of::<T>()) {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(bytes),
        _ => Err(overflow(len, size_of::<T>())),
    }
}

#[cold]
fn overflow(len: usize, size: usize) -> Error {
    let message = format!("{len} elements of {size} bytes each are more than an address can count");
    Error::new(ErrorKind::SizeOverflow, message)
}
