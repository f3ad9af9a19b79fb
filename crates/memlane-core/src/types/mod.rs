//! Plain values that describe memory. Their numbers are the vendors', and none of them calls a driver.

#![forbid(unsafe_code)]

pub(crate) mod advice;
pub(crate) mod context_flags;
pub(crate) mod copy_kind;
pub(crate) mod mem_config;
pub(crate) mod mem_flags;
pub(crate) mod memory_type;
