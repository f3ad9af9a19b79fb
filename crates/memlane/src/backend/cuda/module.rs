//! The user's device code: compiling it, loading it, and learning its kernels' parameters.
//!
//! Each method needs the backend's context to be current.

use std::ptr;

use memlane_core::driver::{self, FunctionAttribute};
use memlane_core::nvrtc::{Compiled, Compiler};
use memlane_core::{ErrorKind, Result};

use super::{Cuda, binary, ptx};
use crate::backend::{Code, Function, ModuleId, Param, ParamKind};

/// What a [`ModuleId`] points at.
struct Loaded {
    module: driver::Module,
    /// Kept only where the driver cannot tell parameter sizes.
    ptx: Option<String>,
}

impl Cuda {
    pub(super) fn load(&self, code: Code<'_>) -> Result<ModuleId> {
        let compiled;
        let (image, ptx) = match code {
            Code::Binary(bytes) => (bytes, binary::check(bytes)?),
            Code::Source { text, options } => {
                compiled = self.compile(text, options)?;
                (compiled.image(), Some(compiled.ptx.as_str()))
            }
        };
        let loaded = Box::new(Loaded {
            // SAFETY: the image was checked to be whole, or comes straight from the compiler.
            module: unsafe { self.driver.module_load(image) }?,
            ptx: ptx.filter(|_| !self.driver.table().has("cuFuncGetParamInfo")).map(str::to_owned),
        });
        Ok(ModuleId(Box::into_raw(loaded).expose_provenance()))
    }

    /// Compiles for this card, unless the options name an architecture.
    fn compile(&self, text: &str, options: &[&str]) -> Result<Compiled> {
        let capability = self.driver.compute_capability(self.device)?;
        let compiler = Compiler::for_card(self.driver.version()?.0, capability)?;
        let mut options = options.to_vec();
        let architecture;
        if !options
            .iter()
            .any(|option| option.starts_with("-arch") || option.starts_with("--gpu-architecture"))
        {
            architecture = compiler.architecture_option(capability)?;
            options.push(&architecture);
        }
        compiler.compile(text, "kernel.cu", &options)
    }

    /// # Safety
    /// `id` came from [`Self::load`], and nothing needs it any more.
    pub(super) unsafe fn unload(&self, id: ModuleId) -> Result<()> {
        // SAFETY: the handle is a leaked box of this type, which owns the module.
        unsafe {
            let loaded = Box::from_raw(ptr::with_exposed_provenance_mut::<Loaded>(id.0));
            self.driver.module_unload(loaded.module)
        }
    }

    /// # Safety
    /// `id` came from [`Self::load`], and is still loaded.
    pub(super) unsafe fn find(&self, id: ModuleId, name: &str) -> Result<Function> {
        // SAFETY: the handle is a leaked box of this type.
        let loaded = unsafe { &*ptr::with_exposed_provenance::<Loaded>(id.0) };
        // SAFETY: the module is live.
        let function = unsafe { self.driver.module_function(loaded.module, name) }?;
        // SAFETY: the function lives as long as its module.
        let sizes = match unsafe { self.driver.function_parameters(function) } {
            Ok(parameters) => Some(parameters.iter().map(|parameter| parameter.size).collect()),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                loaded.ptx.as_deref().and_then(|ptx| ptx::parameter_sizes(ptx, name))
            }
            Err(error) => return Err(error),
        };
        let param = |size| Param { kind: ParamKind::Unknown, size: Some(size), element: None };
        Ok(Function {
            handle: function.as_raw().expose_provenance(),
            host: None,
            params: sizes.map(|sizes: Vec<usize>| sizes.into_iter().map(param).collect()),
        })
    }

    /// Lifts a kernel's limit of 48 KiB of shared memory to all that the card has, and says whether
    /// that worked. Always the same limit, so threads that launch different sizes cannot race.
    ///
    /// # Safety
    /// The function is live.
    #[cold]
    pub(super) unsafe fn allow_all_shared_memory(&self, function: driver::Function) -> bool {
        const STATIC: FunctionAttribute = FunctionAttribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        const DYNAMIC: FunctionAttribute =
            FunctionAttribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let all = self.limits.max_shared_bytes as i32;
        // SAFETY: the caller's promise.
        unsafe {
            let taken = self.driver.function_attribute(function, STATIC);
            taken
                .and_then(|taken| {
                    self.driver.function_set_attribute(function, DYNAMIC, all - taken)
                })
                .is_ok()
        }
    }
}
