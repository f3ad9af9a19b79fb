//! What `cargo xtask bindings` writes. Every other file in this folder is generated.

#![allow(
    missing_docs,
    missing_debug_implementations,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    clippy::enum_variant_names,
    clippy::too_many_arguments,
    clippy::type_complexity,
    clippy::undocumented_unsafe_blocks,
    clippy::unnecessary_operation,
    clippy::identity_op
)]

pub(crate) mod driver {
    table! {
        /// The functions of one CUDA driver library.
        Driver
    }
    include!("driver.rs");
}

pub(crate) mod nvrtc {
    table! {
        /// The functions of one NVRTC library.
        Nvrtc
    }
    include!("nvrtc.rs");
}

pub(crate) mod opencl {
    table! {
        /// The functions of one OpenCL library.
        OpenCl
    }
    include!("opencl.rs");
}

pub(crate) mod runtime {
    include!("runtime.rs");
}

pub(crate) mod runtime_12 {
    use super::runtime::*;
    table! {
        /// The functions of a version 12 runtime library.
        Runtime12
    }
    include!("runtime_12.rs");
}

pub(crate) mod runtime_13 {
    use super::runtime::*;
    table! {
        /// The functions of a version 13 runtime library.
        Runtime13
    }
    include!("runtime_13.rs");
}
