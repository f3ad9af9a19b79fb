//! Other cards' memory.
//!
//! What a card may do with another's memory depends on how that was allocated. Peer access opens
//! `cuMemAlloc` memory, a mapping is opened by its owner, and the driver's own pool, where cudarc
//! allocates, has a third switch. A plain copy is refused what is not open, and a kernel that touches
//! it ends the context. Only the driver's peer copies take every kind, directly where they can and
//! through the host where they cannot, so every copy between cards is one of those.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use memlane_core::driver::{Context, DevicePtr, Driver};
use memlane_core::{ErrorKind, Result};

use super::Cuda;
use crate::backend::{Op, Place, Space};

/// Whether any mapping of the process could not be opened to a card that has a direct path to it.
static A_MAPPING_IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Notes that the driver would not open a mapping to a peer. No kernel crosses cards from then on.
pub(super) fn note_closed_mapping() {
    A_MAPPING_IS_CLOSED.store(true, Release);
}

/// The cards that this one has been connected to.
pub(super) struct Peers {
    /// The address of each one's primary context, or 0, by ordinal.
    contexts: Box<[AtomicUsize]>,
    /// Until this is set, no copy has to ask whose memory it moves.
    any: AtomicBool,
}

impl Peers {
    pub(super) fn new(driver: Driver) -> Result<Self> {
        let contexts = (0..driver.device_count()?).map(|_| AtomicUsize::new(0)).collect();
        Ok(Self { contexts, any: AtomicBool::new(false) })
    }
}

impl Cuda {
    /// See [`Backend::connect`](crate::backend::Backend::connect). `context` is the primary context
    /// of the card `ordinal`, and is live.
    pub(super) fn connect_to(&self, ordinal: usize, context: Context) -> Result<bool> {
        let peer = self.driver.device(ordinal as u32)?;
        if peer == self.device {
            return Ok(true);
        }
        self.peers.contexts[ordinal].store(context.as_raw().expose_provenance(), Release);
        self.peers.any.store(true, Release);
        if !self.driver.can_access_peer(self.device, peer)? {
            return Ok(false);
        }
        let _current = self.enter()?;
        // SAFETY: the peer holds its context.
        match unsafe { self.driver.enable_peer_access(context) } {
            // The hardware allows only so many peers, and copies work without.
            Err(error) if error.kind() != ErrorKind::DeviceLost => Ok(false),
            outcome => outcome.map(|()| !A_MAPPING_IS_CLOSED.load(Acquire)),
        }
    }

    /// The contexts of the source and the target, if `op` is a copy between cards.
    #[inline]
    pub(super) fn contexts_crossed_by(&self, op: &Op<'_>) -> Result<Option<[Context; 2]>> {
        let sides = match *op {
            _ if !self.peers.any.load(Acquire) => return Ok(None),
            Op::Copy { source, target, .. } => [source, target],
            Op::CopyRegion { source, target, .. } => [source.start, target.start],
            _ => return Ok(None),
        };
        if sides.iter().any(|side| matches!(side.space, Space::Pinned | Space::Managed)) {
            return Ok(None);
        }
        let contexts = [self.context_of(sides[0])?, self.context_of(sides[1])?];
        Ok((contexts != [self.context; 2]).then_some(contexts))
    }

    /// The context of the connected card that holds `place`, or else ours.
    fn context_of(&self, place: Place) -> Result<Context> {
        if place.space == Space::Array {
            return Ok(self.context);
        }
        let card = self.driver.pointer_attributes(place.address() as DevicePtr)?.device;
        let peer = card.and_then(|card| self.peers.contexts.get(card as usize));
        Ok(match peer.map_or(0, |context| context.load(Acquire)) {
            0 => self.context,
            address => Context::from_raw(ptr::with_exposed_provenance_mut(address)),
        })
    }
}
