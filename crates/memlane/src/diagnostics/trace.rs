//! Events for `tracing`. With the feature off, not even their fields are computed.

/// Emits a trace-level event with the target `memlane`.
macro_rules! trace {
    ($($fields:tt)*) => {
        #[cfg(feature = "tracing")]
        tracing::trace!(target: "memlane", $($fields)*);
    };
}

pub(crate) use trace;
