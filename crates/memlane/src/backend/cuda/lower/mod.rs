//! Turns an [`Op`] into the driver's own kinds of work, for a stream and a graph alike.
//!
//! Copies, fills and launches take no lock and allocate nothing here. A built-in kernel is used only
//! where no copy or memset serves, because loading one can wait for every running kernel.

mod array;
mod codec;
mod fill;
mod launch;
mod region;
mod scatter;

use std::ffi::c_void;
use std::ptr;

use memlane_core::Result;
use memlane_core::driver::{DevicePtr, Endpoint, Function, LaunchConfig, Pattern};

use super::Cuda;
use super::array::stored;
use crate::backend::{Op, Place, Space};

/// The threads in each block of a built-in kernel.
const THREADS: usize = 256;
/// The blocks of a kernel whose bytes cross PCIe. They are enough to fill it, and leave most of
/// the device to other kernels.
const PCIE_BLOCKS: usize = 16;
/// The blocks of any other built-in kernel, for each multiprocessor.
const BLOCKS_PER_MULTIPROCESSOR: usize = 32;
/// Where lowered work goes, to run in the order given.
///
/// Each method needs the context to be current, and the work to keep the
/// [backend contract](crate::backend) whenever it runs.
pub(super) trait Sink {
    /// Whether the work names another card's memory, so that no kernel may do it.
    fn crosses_cards(&self) -> bool {
        false
    }
    unsafe fn copy(&mut self, source: DevicePtr, target: DevicePtr, bytes: usize) -> Result<()>;
    unsafe fn copy_3d(
        &mut self,
        source: Endpoint,
        target: Endpoint,
        extent: [usize; 3],
    ) -> Result<()>;
    unsafe fn memset(&mut self, target: DevicePtr, pattern: Pattern, count: usize) -> Result<()>;
    /// `parameters` points at the value of each of the kernel's parameters.
    unsafe fn launch(
        &mut self,
        function: Function,
        config: LaunchConfig,
        parameters: &[*mut c_void],
    ) -> Result<()>;
}

/// The address by which the driver's copies know a place.
#[inline]
fn copy_address(place: Place) -> DevicePtr {
    match place.space {
        Space::Pinned => (place.host + place.offset) as DevicePtr,
        _ => place.address() as DevicePtr,
    }
}

/// The driver only reads through this.
#[inline]
fn parameter<T: ?Sized>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

/// The largest unit, up to 16 bytes, that divides all of `values`.
fn common_unit(values: &[usize]) -> usize {
    1 << values.iter().fold(16, |all, value| all | value).trailing_zeros()
}

/// Every count is small enough for the driver.
fn shape(blocks: [usize; 3], threads: [usize; 3]) -> LaunchConfig {
    LaunchConfig {
        grid: blocks.map(|count| count as u32),
        block: threads.map(|count| count as u32),
        shared_bytes: 0,
    }
}

impl Cuda {
    /// # Safety
    /// As for the methods of [`Sink`].
    #[inline]
    pub(super) unsafe fn lower(&self, op: &Op<'_>, sink: &mut dyn Sink) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match *op {
                Op::Copy { source, target, bytes } => self.copy(source, target, bytes, sink),
                Op::Fill { target, bytes, pattern } => match stored(target) {
                    Some(array) => self.fill_array(array, target, bytes, pattern, sink),
                    None => self.fill(target, bytes, pattern, sink),
                },
                Op::CopyRegion { source, target, extent }
                    if [source, target].iter().any(|side| side.start.space == Space::Array) =>
                {
                    self.copy_array_region(source, target, extent, sink)
                }
                Op::CopyRegion { source, target, extent } => {
                    self.copy_region(source, target, extent, sink)
                }
                Op::CopyTable { table, count, over_pcie } => {
                    self.copy_table(table, count, over_pcie, sink)
                }
                Op::Codec { pass, plain, bytes, packed } => {
                    self.codec(pass, plain, bytes, packed, sink)
                }
                Op::Launch { function, geometry, arguments } => {
                    self.launch(function.handle, geometry, arguments, sink)
                }
            }
        }
    }

    #[inline]
    unsafe fn copy(
        &self,
        source: Place,
        target: Place,
        bytes: usize,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (source.space, target.space) {
                // The driver copies between host addresses on the calling thread, after a wait.
                (Space::Pinned, Space::Pinned) => self.copy_span(source, target, bytes, sink),
                (Space::Array, _) | (_, Space::Array) => {
                    self.copy_array(source, target, bytes, sink)
                }
                _ => sink.copy(copy_address(source), copy_address(target), bytes),
            }
        }
    }

    /// The most blocks that a built-in kernel is given.
    fn block_budget(&self, over_pcie: bool) -> usize {
        if over_pcie {
            PCIE_BLOCKS
        } else {
            self.limits.multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        }
    }
}
