//! What memlane tells about itself: kinds of call, sizes in messages, and `tracing` events.

mod call;
#[macro_use]
mod refused;
mod size;
mod trace;

#[allow(unreachable_pub, reason = "public only with the test hooks")]
pub use call::Call;
pub(crate) use size::Bytes;
pub(crate) use trace::trace;
