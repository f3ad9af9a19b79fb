//! `cargo xtask bindings`: runs bindgen over the vendors' headers.
//!
//! The output holds declarations only. No header and no vendor comment reaches the repository.

#![forbid(unsafe_code)]

mod headers;
mod render;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bindgen::{Builder, EnumVariation, Formatter, RustEdition, RustTarget};

use crate::symbol_list::{self, entries};
use crate::workspace;
use headers::Headers;

/// Runtime types that versions 12 and 13 declare alike, and so are generated once for both.
const SHARED_RUNTIME_TYPES: &str = "cudaError|cudaError_t|cudaMemcpyKind|cudaMemoryAdvise|\
    cudaMemoryType|cudaMemRangeAttribute|cudaStream_t|CUstream_st|cudaEvent_t|CUevent_st";
const RUNTIME_CONSTANTS: &str = "cuda(HostAlloc|HostRegister|MemAttach|Array|Device|Event).*|\
    cudaStream(Default|NonBlocking)";

/// The driver takes these flags as plain integers, so no bound function pulls them in.
const DRIVER_FLAG_TYPES: &str = "CUctx_flags|CUstream_flags|CUevent_flags|CUevent_wait_flags|\
    CUevent_record_flags|CUmemAttach_flags|CUipcMem_flags";
const DRIVER_CONSTANTS: &str = "CUDA_VERSION|CU_IPC_HANDLE_SIZE|CU_MEMHOST(ALLOC|REGISTER)_.*|\
    CU_TRSF_.*|CUDA_ARRAY3D_.*|CU_LAUNCH_PARAM_.*_AS_INT";

/// The limits of OpenCL C's scalar types, which Rust already has.
const OPENCL_SCALAR_LIMITS: &str = "CL_(U?(CHAR|SHRT|INT|LONG)|SCHAR|FLT|DBL|HALF|M)_.*|\
    CL_(NAN|HUGE_VALF?|MAXFLOAT|INFINITY)";

pub(crate) fn run(check: bool, toolkit: Option<&Path>) -> Result<()> {
    let headers = Headers::find(toolkit)?;
    let names = |list| entries(list).map(|(name, _)| name).collect::<Vec<_>>();
    let runtime = |major: &str, folders: &[PathBuf]| {
        let functions: Vec<_> = entries(symbol_list::RUNTIME)
            .filter(|(_, only)| only.is_none_or(|only| only == major))
            .map(|(name, _)| name)
            .collect();
        let builder = builder("cuda_runtime_api.h", folders)
            .blocklist_type(SHARED_RUNTIME_TYPES)
            .allowlist_var("CUDART_VERSION");
        (builder, functions)
    };

    let shared = builder("cuda_runtime_api.h", &headers.cuda_13)
        .allowlist_type(SHARED_RUNTIME_TYPES)
        .allowlist_var(RUNTIME_CONSTANTS);
    // These macros make the header declare every version of a function under its exported name.
    let driver = builder("cuda.h", &headers.cuda_13)
        .clang_args(["-D__CUDA_API_VERSION_INTERNAL", "-D__CUDA_API_VERSION_INTERNAL_ODR"])
        .allowlist_type(DRIVER_FLAG_TYPES)
        .allowlist_var(DRIVER_CONSTANTS);
    let opencl = builder("CL/cl.h", &headers.opencl)
        .clang_args(["-DCL_TARGET_OPENCL_VERSION=300", "-DCL_USE_DEPRECATED_OPENCL_1_2_APIS"])
        .allowlist_type("cl_buffer_region|cl_device_(svm_capabilities|fp_config)|cl_kernel_arg_.*|cl_build_status|cl_context_properties")
        .allowlist_var("CL_.*")
        .blocklist_var(OPENCL_SCALAR_LIMITS);

    let sets = [
        ("runtime", (shared, Vec::new())),
        ("runtime_12", runtime("12", &headers.cuda_12)),
        ("runtime_13", runtime("13", &headers.cuda_13)),
        ("driver", (driver, names(symbol_list::DRIVER))),
        ("nvrtc", (builder("nvrtc.h", &headers.cuda_13), names(symbol_list::NVRTC))),
        ("opencl", (opencl, names(symbol_list::OPENCL))),
    ];
    let folder = workspace::root().join("crates/memlane-sys/src/generated");
    let mut files = Vec::new();
    for (name, (builder, functions)) in sets {
        let text = generate(builder, &functions).with_context(|| format!("generating {name}"))?;
        files.push((folder.join(format!("{name}.rs")), text));
    }
    workspace::update(&files, check, "bindings")
}

fn generate(builder: Builder, functions: &[&str]) -> Result<String> {
    let builder = functions.iter().fold(builder, |builder, name| builder.allowlist_function(name));
    render::render(&builder.generate()?.to_string(), functions)
}

fn builder(header: &str, folders: &[PathBuf]) -> Builder {
    Builder::default()
        .header_contents("wrapper.h", &format!("#include <{header}>\n"))
        .clang_args(folders.iter().map(|folder| format!("-I{}", folder.display())))
        // Fixed, so that a newer bindgen or compiler changes nothing by itself.
        .rust_target(RustTarget::stable(85, 0).unwrap_or_default())
        .rust_edition(RustEdition::Edition2024)
        .use_core()
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: false })
        // bindgen cannot see that the shared runtime types are `Copy`.
        .parse_callbacks(Box::new(SharedTypesDerive))
        .derive_default(true)
        .generate_comments(false)
        .formatter(Formatter::None)
}

#[derive(Debug)]
struct SharedTypesDerive;

impl bindgen::callbacks::ParseCallbacks for SharedTypesDerive {
    fn blocklisted_type_implements_trait(
        &self,
        _name: &str,
        derive: bindgen::callbacks::DeriveTrait,
    ) -> Option<bindgen::callbacks::ImplementsTrait> {
        use bindgen::callbacks::{DeriveTrait, ImplementsTrait};
        Some(match derive {
            DeriveTrait::Copy | DeriveTrait::Debug => ImplementsTrait::Yes,
            _ => ImplementsTrait::No,
        })
    }
}
