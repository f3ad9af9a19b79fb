//! GGUF files, whole and split.

mod fixture;
mod properties;
mod reading;
mod refusals;
