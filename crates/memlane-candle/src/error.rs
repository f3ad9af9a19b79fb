//! memlane's errors as the variants that candle gives for the same causes. The messages stay ours.

#![forbid(unsafe_code)]

use std::error::Error as _;
use std::io;

use candle_core::Error;
use memlane::ErrorKind;
use safetensors::SafeTensorError;

pub(crate) fn from_memlane(error: memlane::Error) -> Error {
    match error.kind() {
        ErrorKind::Io => {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            Error::Io(io::Error::new(cause.map_or(io::ErrorKind::Other, io::Error::kind), error))
        }
        // The one variant of a damaged file that can carry a message.
        ErrorKind::InvalidData => Error::SafeTensor(SafeTensorError::IoError(io::Error::new(
            io::ErrorKind::InvalidData,
            error,
        ))),
        ErrorKind::InvalidArgument | ErrorKind::LengthMismatch => Error::msg(error),
        _ => Error::wrap(error),
    }
}

/// For a call that worked on a card.
#[cfg(feature = "cuda")]
pub(crate) fn from_card(error: memlane::Error) -> Error {
    use ErrorKind::{InvalidArgument, InvalidData, Io, LengthMismatch};
    match error.kind() {
        Io | InvalidData | InvalidArgument | LengthMismatch => from_memlane(error),
        _ => Error::Cuda(Box::new(error)).bt(),
    }
}
