//! candle's CUDA devices.
//!
//! Two facts about candle shape this. It frees a tensor's memory through cudarc, with no hook, so
//! cudarc allocates all that it is given and memlane only fills that. And its usual stream is the
//! per-thread one, where nothing orders two threads, so a call returns a tensor only once its bytes
//! have arrived.

mod load;
mod loader;
mod look_ahead;
mod offload;
mod reload;
mod save;
mod storage;
mod transfers;

pub(crate) use load::{load, load_quantized};
pub(crate) use look_ahead::LookAhead;
pub(crate) use offload::{allocate_with_address, borrow_stream, park, park_bytes};
pub(crate) use reload::{overwrite, reload};
pub(crate) use save::save;
pub(crate) use transfers::{download_flat, make_ready, to_device, upload};
