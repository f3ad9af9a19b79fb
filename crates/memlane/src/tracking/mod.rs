//! Which lines of a program hold its memory.
//!
//! Turn tracking on with [`Context::set_tracking`](crate::Context::set_tracking), or for every
//! context with `MEMLANE_TRACKING=1`. Each allocation is then counted under the source line that
//! asked for it, and under the [label](with_label) in force. An `OutOfMemory` error names the
//! largest holders, and a [`Report`] lists them all.
//!
//! ```
//! use memlane::prelude::*;
//! use memlane::tracking::with_label;
//!
//! let ctx = Context::new()?;
//! ctx.set_tracking(true);
//! let _cache = with_label("kv cache", || DeviceBuffer::<u16>::try_zeros(&ctx, 4096))?;
//!
//! let report = ctx.memory_report();
//! assert_eq!((report.live()[0].label(), report.live()[0].bytes()), (Some("kv cache"), 8192));
//! println!("{report}");
//! # Ok::<(), memlane::Error>(())
//! ```
//!
//! To count a function of your own under the line that calls it, mark it `#[track_caller]`.

#![forbid(unsafe_code)]

mod report;
mod site;
mod tally;

pub use report::{Holder, Report};
pub use site::with_label;
pub(crate) use site::{Caller, Site};
pub(crate) use tally::{Holding, Tally};
