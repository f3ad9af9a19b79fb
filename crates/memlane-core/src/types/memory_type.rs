//! Where a piece of memory lives.

/// The kind of memory behind an object or an address.
///
/// ```
/// use memlane_core::MemoryType;
///
/// assert!(MemoryType::Host < MemoryType::PageLocked);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemoryType {
    /// Ordinary host memory, of which the device knows nothing.
    Host,
    /// Host memory that is pinned for the device, whether allocated so or registered later.
    PageLocked,
    /// The device's own memory, or managed memory.
    Device,
    /// Device memory in an opaque layout for sampling. It has no address.
    Array,
}

/// What CUDA knows of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PointerAttributes {
    /// The kind of memory. An address that CUDA does not know is [`MemoryType::Host`].
    pub memory_type: MemoryType,
    /// Whether the memory is managed.
    pub managed: bool,
    /// The ordinal of the device that it was allocated or registered for.
    pub device: Option<u32>,
    /// The address by which kernels of the current context reach it, if they can.
    pub device_address: Option<u64>,
}

impl PointerAttributes {
    pub(crate) fn new(
        memory_type: MemoryType,
        managed: bool,
        device: i32,
        device_address: u64,
    ) -> Self {
        let known = memory_type != MemoryType::Host;
        Self {
            memory_type,
            managed,
            device: u32::try_from(device).ok().filter(|_| known),
            device_address: (known && device_address != 0).then_some(device_address),
        }
    }
}
