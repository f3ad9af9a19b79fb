//! Element types. Checkpoints and DLPack each have a public enum, and one table stands behind both.

#![forbid(unsafe_code)]

mod dlpack;
#[cfg(feature = "safetensors")]
mod element;
mod table;
#[cfg_attr(not(feature = "safetensors"), allow(dead_code, unreachable_pub))]
mod tensor;

pub(crate) use dlpack::DataType;
pub use dlpack::DlpackType;
#[cfg(feature = "safetensors")]
pub use {element::Element, tensor::Dtype};
