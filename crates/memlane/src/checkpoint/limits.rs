//! The most that a checkpoint may hold. Together these bound the memory that parsing takes, whatever
//! the input. The module's docs and `docs/checkpoints.md` state them.

/// The limit that safetensors sets for a header. An index and a GGUF header get the same, which is
/// several times what a tokenizer of 262,144 tokens takes with its merges.
pub(super) const HEADER_BYTES: u64 = 100_000_000;
pub(super) const TENSORS: usize = 1_000_000;
pub(super) const SHARDS: usize = 10_000;
pub(super) const NAME_BYTES: usize = 1024;
pub(super) const ENTRY_BYTES: usize = 4096;
pub(super) const DIMENSIONS: usize = 64;
pub(super) const METADATA_ENTRIES: usize = 65_536;
/// A string or an array takes several times as much memory as it does in a GGUF file, if it is short.
#[cfg(feature = "gguf")]
pub(super) const STRINGS_AND_ARRAYS: u64 = 4_000_000;
/// Reading, printing and dropping nested arrays all recurse.
#[cfg(feature = "gguf")]
pub(super) const ARRAY_DEPTH: usize = 16;

/// Refuses a `count` of `what` that is over `limit`.
pub(super) fn check<N>(count: N, limit: N, what: &str) -> Result<(), String>
where
    N: PartialOrd + std::fmt::Display,
{
    match count <= limit {
        true => Ok(()),
        false => Err(format!("over the limit of {limit} {what}")),
    }
}
