//! Thin, typed OpenCL calls.
//!
//! Handles are plain copies that own nothing: the caller releases each one exactly once. Platforms
//! and devices last as long as the process, so their methods are safe. Every command on a [`Queue`]
//! is non-blocking, and returns an [`Event`] for the caller to release. Only OpenCL 1.2 is needed.
//!
//! ```no_run
//! use memlane_core::MemFlags;
//! use memlane_core::opencl::{Buffer, Context, Platform, Queue};
//!
//! let device = Platform::all()?[0].devices()?[0];
//! let context = Context::create(device)?;
//! let mut bytes = [0_u8; 4];
//! // SAFETY: each handle is used before its one release, and `bytes` outlives the read.
//! unsafe {
//!     let queue = Queue::create(context, device)?;
//!     let buffer = Buffer::create(context, MemFlags::READ_WRITE, 4, std::ptr::null_mut())?;
//!     queue.fill(buffer, 0, 4, &[7])?.release()?;
//!     queue.read(buffer, 0, 4, bytes.as_mut_ptr())?.release()?;
//!     queue.finish()?;
//!     buffer.release()?;
//!     queue.release()?;
//!     context.release()?;
//! }
//! assert_eq!(bytes, [7; 4]);
//! # Ok::<(), memlane_core::Error>(())
//! ```

#[macro_use]
mod call;

mod buffer;
mod device;
mod event;
mod image;
mod program;
mod queue;
mod sampler;
mod status;

pub use buffer::{Buffer, MapAccess, Pitch};
pub use device::{Context, Device, Platform};
pub use event::Event;
pub use image::{ChannelOrder, ChannelType, Image, ImageKind, ImageRegion};
pub use program::{AddressSpace, Kernel, Program};
pub use queue::Queue;
pub use sampler::{AddressMode, FilterMode, Sampler};
