//! The pages under `docs/`, so that each Rust snippet in them runs as a test.

#[doc = include_str!("../../../docs/arrays.md")]
mod arrays {}

#[doc = include_str!("../../../docs/backends.md")]
mod backends {}

#[doc = include_str!("../../../docs/checkpoints.md")]
mod checkpoints {}

#[doc = include_str!("../../../docs/files.md")]
mod files {}

#[doc = include_str!("../../../docs/memory.md")]
mod memory {}

#[doc = include_str!("../../../docs/streams.md")]
mod streams {}

#[doc = include_str!("../../../docs/pools.md")]
mod pools {}

#[doc = include_str!("../../../docs/transfers.md")]
mod transfers {}

#[doc = include_str!("../../../docs/interop.md")]
mod interop {}

#[doc = include_str!("../../../docs/migrating.md")]
mod migrating {}

#[doc = include_str!("../../../docs/safety.md")]
mod safety {}

#[doc = include_str!("../../../README.md")]
mod readme {}
