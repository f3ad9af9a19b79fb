//! The file formats that a checkpoint can have.

pub(super) mod safetensors;
pub(super) mod sniff;
