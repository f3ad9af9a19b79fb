//! The most that a checkpoint may hold. Together these bound the memory that parsing takes, whatever
//! the input. The module's docs and `docs/files.md` state them.

/// The format's own limit for a header. An index gets the same.
pub(super) const JSON_BYTES: u64 = 100_000_000;
pub(super) const TENSORS: usize = 1_000_000;
pub(super) const SHARDS: usize = 10_000;
pub(super) const NAME_BYTES: usize = 1024;
pub(super) const ENTRY_BYTES: usize = 4096;
pub(super) const DIMENSIONS: usize = 64;
pub(super) const METADATA_ENTRIES: usize = 65_536;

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
