//! A pool's upstream: getting slabs from the driver, and giving them back.

use std::sync::Arc;

use memlane_core::{ErrorKind, MemoryType, Result};

use crate::backend::{Call, Gate, Place, Space};
use crate::pool::address_map::{self, Layer};

use crate::diagnostics::trace;
use crate::os::{HUGE_PAGE, PAGE, Pages};
use crate::sync::ThreadPool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Device,
    Pinned,
}

/// One allocation of the driver's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slab {
    pub(super) place: Place,
    pub(super) bytes: usize,
    /// Whether it is [`Pages`] that were registered, and so began as zeros.
    pub(super) registered: bool,
}

#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) gate: Arc<Gate>,
    pub(crate) thread_pool: Arc<ThreadPool>,
    pub(crate) purpose: Purpose,
}

impl Upstream {
    pub(super) fn allocate(&self, bytes: usize) -> Result<Slab> {
        self.allocate_on(self.fault_in(bytes, 1).pop(), bytes)
    }

    /// Readies the host memory for up to `count` slabs of `bytes`, where the backend pins by registering.
    /// Page faults are most of what pinning costs, and the driver's own call takes them on one thread.
    pub(super) fn fault_in(&self, bytes: usize, count: usize) -> Vec<Pages> {
        if self.purpose != Purpose::Pinned || !self.gate.capabilities.pins_by_registering {
            return Vec::new();
        }
        let mut all: Vec<Pages> = (0..count).map_while(|_| Pages::new(bytes).ok()).collect();
        for pages in &mut all {
            pages.prepare_for_pinning(self.gate.capabilities.numa_node);
        }
        let chunks = all.iter_mut().flat_map(|pages| pages.as_mut_slice().chunks_mut(HUGE_PAGE));
        self.thread_pool.for_each_chunk(chunks, &|_, chunk| {
            for byte in chunk.iter_mut().step_by(PAGE) {
                // SAFETY: `byte` is a reference. The write is volatile since it changes no value.
                unsafe { std::ptr::write_volatile(byte, 0) };
            }
        });
        all
    }

    /// Makes a slab of `bytes`: on `pages` of that size from [`Self::fault_in`], or else the driver's way.
    pub(super) fn allocate_on(&self, pages: Option<Pages>, bytes: usize) -> Result<Slab> {
        let space = match self.purpose {
            Purpose::Device => Space::Device,
            Purpose::Pinned => Space::Pinned,
        };
        let registered = pages.map_or(Ok(None), |pages| self.register(pages, bytes))?;
        let place = match registered {
            Some(place) => place,
            None => self.gate.call(Call::Allocate, |backend| backend.allocate(space, bytes))?,
        };
        if let Some((start, memory_type)) = self.seen_from_host(place) {
            address_map::insert(Layer::Block, start..start + bytes, memory_type);
        }
        if self.purpose == Purpose::Pinned {
            address_map::insert_pinned(&self.gate, place, bytes);
        }
        trace!(bytes, ?space, "driver allocation");
        Ok(Slab { place, bytes, registered: registered.is_some() })
    }

    /// Returns `None` if the driver refuses, as it does over a registration that someone leaked.
    fn register(&self, pages: Pages, bytes: usize) -> Result<Option<Place>> {
        // SAFETY: the pages stay mapped until `free` has unregistered them.
        let registered = self
            .gate
            .call(Call::Register, |backend| unsafe { backend.register(pages.address(), bytes) });
        match registered {
            Ok(place) => {
                pages.into_raw();
                Ok(Some(place))
            }
            Err(error) if matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::Forked) => {
                Err(error)
            }
            Err(_) => Ok(None),
        }
    }

    /// Where a slice of this slab could point, and what it should be called.
    fn seen_from_host(&self, place: Place) -> Option<(usize, MemoryType)> {
        match (self.purpose, self.gate.capabilities.device_memory_on_host) {
            (Purpose::Pinned, _) => Some((place.host, MemoryType::PageLocked)),
            (Purpose::Device, true) => Some((place.handle, MemoryType::Device)),
            (Purpose::Device, false) => None,
        }
    }

    /// Frees a slab, or leaks it if the driver refuses.
    ///
    /// # Safety
    /// This upstream made the slab, no block of it is handed out, and all work on it has finished.
    pub(super) unsafe fn free(&self, slab: Slab) -> Result<()> {
        if let Some((start, _)) = self.seen_from_host(slab.place) {
            address_map::remove(Layer::Block, start);
            address_map::remove_pinned(start);
        }
        trace!(bytes = slab.bytes, space = ?slab.place.space, "driver free");
        // SAFETY: the caller's promise. Pages are unmapped only once they are unregistered.
        self.gate.call(Call::Release, |backend| unsafe {
            if !slab.registered {
                return backend.free(slab.place, slab.bytes);
            }
            backend.unregister(slab.place)?;
            drop(Pages::from_raw(slab.place.host, slab.bytes));
            Ok(())
        })
    }
}
