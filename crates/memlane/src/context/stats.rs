//! A context's statistics at one moment.

#![forbid(unsafe_code)]

use std::fmt;

use memlane_core::MemoryCopyKind;

use crate::diagnostics::Bytes;

/// What a context holds and has moved. It displays as a short table.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let _buffer = DeviceBuffer::from_slice(&ctx, &[1.0_f32; 250])?;
/// let stats = ctx.stats();
/// assert_eq!(stats.live_bytes, 1000);
/// assert_eq!(stats.bytes_moved(MemoryCopyKind::HostToDevice), 1000);
/// println!("{stats}");
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Device, managed and array memory in use, as it was asked for.
    pub live_bytes: usize,
    /// The highest that `live_bytes` has been.
    pub peak_bytes: usize,
    /// Device, managed and array memory taken from the driver. The memory limit caps this.
    pub reserved_bytes: usize,
    /// The part of `reserved_bytes` in pages and slabs with nothing live in them.
    pub cached_bytes: usize,
    /// Host memory that the context has pinned: in use, cached, or for staging. Memory that you
    /// registered is not counted.
    pub pinned_bytes: usize,
    /// The part of `pinned_bytes` that memory objects use, as it was asked for.
    pub pinned_live_bytes: usize,
    /// The part of `pinned_bytes` that is for staging.
    pub staging_bytes: usize,
    /// How often the driver has supplied device, managed or array memory.
    pub driver_allocations: usize,
    /// How often the driver has pinned memory for the context.
    pub pinned_driver_allocations: usize,
    pub(crate) moved: [u64; 4],
}

impl Stats {
    /// The bytes copied in one direction, or with `Default` in all. Managed memory and arrays count
    /// as device memory; slices, files and pinned memory as the host's.
    pub fn bytes_moved(&self, kind: MemoryCopyKind) -> u64 {
        self.moved.get(kind as usize).copied().unwrap_or_else(|| self.moved.iter().sum())
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let moved = self.moved.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        for (name, bytes) in [
            ("live", self.live_bytes),
            ("peak", self.peak_bytes),
            ("reserved", self.reserved_bytes),
            ("  cached", self.cached_bytes),
            ("pinned", self.pinned_bytes),
            ("  live", self.pinned_live_bytes),
            ("  staging", self.staging_bytes),
            ("host to host", moved[0]),
            ("host to device", moved[1]),
            ("device to host", moved[2]),
            ("device to device", moved[3]),
        ] {
            writeln!(f, "{name:<20}{}", Bytes(bytes))?;
        }
        let (device, pinned) = (self.driver_allocations, self.pinned_driver_allocations);
        write!(f, "{:<20}{device} device, {pinned} pinned", "driver allocations")
    }
}
