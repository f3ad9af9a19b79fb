//! Reserving device addresses, and mapping pages behind them, for pools and growable buffers alike.

use std::ops::Range;
use std::sync::Arc;

use memlane_core::{MemoryType, Result};

use super::address_map::{Layer, Listing};
use crate::backend::ext::{VirtualMemory, virtual_memory};
use crate::backend::{Call, Gate, Place, Space};
use crate::diagnostics::trace;

fn call<R>(gate: &Gate, call: Call, f: impl Fn(&dyn VirtualMemory) -> Result<R>) -> Result<R> {
    gate.call(call, |backend| f(virtual_memory(backend)?))
}

fn place(address: usize) -> Place {
    Place { handle: address, ..Place::nowhere(Space::Device) }
}

/// The size of the smallest page. It is `Unsupported` on a device without virtual memory.
pub(crate) fn granule(gate: &Gate) -> Result<usize> {
    call(gate, Call::Query, |memory| memory.granule())
}

/// Maps pages of these sizes side by side from `start`: all of them, or none.
///
/// # Safety
/// They are whole granules of an [`AddressRange`] of the caller's, with nothing mapped there.
pub(crate) unsafe fn map(gate: &Gate, start: usize, pages: &[usize]) -> Result<()> {
    // SAFETY: the caller's promise.
    call(gate, Call::Allocate, |memory| unsafe { memory.map(place(start), pages) })?;
    trace!(bytes = pages.iter().sum::<usize>(), space = ?Space::Device, "driver allocation");
    Ok(())
}

/// # Safety
/// These are whole pages of the caller's, and all work on them has finished: the driver does not wait.
pub(crate) unsafe fn unmap(gate: &Gate, pages: Range<usize>) -> Result<()> {
    trace!(bytes = pages.len(), space = ?Space::Device, "driver free");
    // SAFETY: the caller's promise.
    call(gate, Call::Release, |memory| unsafe { memory.unmap(place(pages.start), pages.len()) })
}

/// Reserved addresses. They are leaked unless [released](Self::release).
pub(crate) struct AddressRange {
    gate: Arc<Gate>,
    pub(crate) start: Place,
    pub(crate) bytes: usize,
    /// Present where a slice could point into it.
    listing: Option<Listing>,
}

impl AddressRange {
    /// `bytes` is a whole number of granules, and not 0.
    pub(crate) fn reserve(gate: &Arc<Gate>, bytes: usize) -> Result<Self> {
        let start = call(gate, Call::Create, |memory| memory.reserve(bytes))?;
        let range = start.address()..start.address() + bytes;
        let on_host = gate.capabilities.device_memory_on_host;
        let listing = on_host.then(|| Listing::new(Layer::Block, range, MemoryType::Device));
        Ok(Self { gate: Arc::clone(gate), start, bytes, listing })
    }

    /// # Safety
    /// Nothing is mapped in it, and it is not used again.
    pub(crate) unsafe fn release(&mut self) -> Result<()> {
        self.listing = None;
        // SAFETY: the caller's promise.
        call(&self.gate, Call::Release, |memory| unsafe {
            memory.unreserve(self.start, self.bytes)
        })
    }
}
