//! A stand-in for a CUDA 12.0 driver with two cards, so that the CUDA backend runs without a GPU.
//!
//! A test program names this crate as a dev-dependency and calls [`install`] first. It works on
//! 64-bit Linux; elsewhere the crate compiles, and installs nothing.
//!
//! # How it behaves
//!
//! - **Memory** is the host's, but a device address faults if the host follows it, and new memory
//!   is not zero. A card runs out.
//! - **Work runs as late as it may**: when something waits for it or polls it, or a queue fills.
//!   So a missing wait gives wrong bytes every time. Work that finds its memory unmapped, or its
//!   module unloaded, ends the card with `CUDA_ERROR_ILLEGAL_ADDRESS`.
//! - **Captures** bar other calls as the capture modes say. A call that is not known to be allowed
//!   during a capture counts as barred.
//! - **Another card's memory** is in reach by its kind: `cuCtxEnablePeerAccess` opens `cuMemAlloc`
//!   memory, `cuMemSetAccess` opens a mapping, and nothing opens the driver's own pool.
//!   The peer copies take all three.
//! - **Kernels** are not run. Those of `driver/kernels.rs` have a twin on the host, chosen by name,
//!   and launching any other is `CUDA_ERROR_NOT_SUPPORTED`.
//!
//! # Settings
//!
//! | Variable | Default | Is |
//! |---|---|---|
//! | `STAND_IN_DEVICES` | 2 | The number of cards, up to 8. |
//! | `STAND_IN_MEMORY` | 8192 | Each card's MiB. Memory that is never touched costs the host nothing. |
//! | `STAND_IN_PEERS` | 1 | Whether the cards have a direct path to each other. |
//! | `STAND_IN_VIRTUAL_MEMORY` | 1 | Whether they have virtual memory. |
//! | `STAND_IN_CAPABILITY` | 90 | Their compute capability, times 10. |
//! | `STAND_IN_VERSION` | 12000 | What `cuDriverGetVersion` reports. |
//! | `STAND_IN_INIT` | 0 | The status that `cuInit` returns. |

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod driver;
mod loading;

pub use loading::{folder, install, is_installed};
use memlane_sys::driver::CUresult;

/// Which calls are to fail. One that does has no effect, except that a wait has still waited.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// The start of the functions' exported names: `"cuMemMap"`, or `"cu"` for all.
    pub prefix: &'static str,
    /// How many such calls succeed first.
    pub skip: u64,
    /// How many then fail.
    pub times: u64,
    /// What they return.
    pub status: CUresult,
}

/// What the process holds of the driver's, on all cards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    /// Bytes of the cards' memory.
    pub device_bytes: usize,
    /// Bytes of host memory that were allocated pinned, or registered.
    pub pinned_bytes: usize,
    /// Bytes of reserved addresses.
    pub reserved_bytes: usize,
    /// Streams, events, modules, textures and graphs.
    pub handles: usize,
    /// References to primary contexts.
    pub contexts: usize,
}

/// The loaded library's entry points. The copy of this crate that a test links has no state.
#[derive(Debug)]
struct Controls {
    replace_fault: fn(Option<Fault>) -> Option<Fault>,
    calls: fn(&str) -> u64,
    held: fn() -> Held,
}

/// Sets the one fault of the process.
pub fn fail(fault: Fault) {
    (loading::controls().replace_fault)((fault.times > 0).then_some(fault));
}

/// Ends the fault, and returns whether it had failures left.
pub fn clear_fault() -> bool {
    (loading::controls().replace_fault)(None).is_some()
}

/// The calls so far, failed ones included, of the functions whose names start with `prefix`.
pub fn calls(prefix: &str) -> u64 {
    (loading::controls().calls)(prefix)
}

/// What has been taken from the driver and not given back.
pub fn held() -> Held {
    (loading::controls().held)()
}
