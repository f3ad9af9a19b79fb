//! The kinds of memory, and views of them.
//!
//! Each is a range of an [`Allocation`], which carries the unfinished work on it. Every safe
//! constructor gives zeros or the caller's data.

mod advice;
mod allocation;
mod array;
mod buffer;
mod cast;
mod configured;
mod grouped;
mod growable;
mod handle;
mod host;
mod linear;
mod managed;
mod mirror;
mod page_locked;
mod promise;
mod registered;

mod span;
mod submit;
mod traits;
mod unpooled;
mod view;

pub(crate) use allocation::{Allocation, Backing, size_of_slice};
pub(crate) use array::count;
pub use array::{Array, ArrayElement, Dimension, Ix1, Ix1Layered, Ix2, Ix2Layered, Ix3, Texture};
pub use buffer::DeviceBuffer;
pub use cast::CastError;
pub use configured::ConfiguredBuffer;
pub(crate) use configured::has_flags;
pub(crate) use grouped::tickets;
pub use growable::GrowableBuffer;
pub(crate) use linear::source;
pub use managed::DeviceMemory;
pub use page_locked::PageLockedMemory;
pub use registered::RegisteredMemory;
pub(crate) use span::{Part, Span, SpanMut};
pub(crate) use submit::Operand;
pub(crate) use traits::sealed;
pub use traits::{Continuous, Memory, Source, Target};
pub use view::{View, ViewMut};

/// The outcome of a call that has a `try_` form and panics as `Vec` does.
#[track_caller]
fn or_panic<T>(outcome: memlane_core::Result<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
