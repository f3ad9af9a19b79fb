//! Loaded device code, and the kernels in it. A module is unloaded only after its last launch.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use memlane_core::Result;

use crate::backend::{Call, Code, Function, Gate, ModuleId};
use crate::backend::{Place, Space};
use crate::context::Context;
use crate::memory::{Allocation, Backing};

/// Device code that has been loaded into a context. Clones share it.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Context::new()?;
/// let kernel = match ctx.device().backend() {
///     BackendKind::Cpu => Kernel::from_fn(&ctx, |x: &mut [f32]| x[0] = 1.0)?,
///     BackendKind::Cuda => {
///         let source = r#"extern "C" __global__ void one(float *x) { x[0] = 1; }"#;
///         Module::compile(&ctx, source, &[])?.kernel("one")?
///     }
///     _ => Module::compile(&ctx, "kernel void one(global float *x) { x[0] = 1; }", &[])?.kernel("one")?,
/// };
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "CUmodule", alias = "cl_program")]
pub struct Module {
    id: ModuleId,
    /// Has no bytes. Launches are listed as its uses, so its owner outlives them.
    pub(crate) code: Arc<Allocation>,
}

/// Dropped only once every launch has finished.
struct Loaded {
    gate: Arc<Gate>,
    id: ModuleId,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the module is live, and no kernel or work needs it. A failure leaks it.
        let _ = self.gate.call(Call::Release, |backend| unsafe { backend.unload_module(self.id) });
    }
}

impl Module {
    /// Loads PTX, a cubin or a fatbin on CUDA. It needs only the driver.
    ///
    /// # Errors
    /// `Compile` for other bytes, a cut-off image, or PTX that the driver refuses, whose log it
    /// carries. `Unsupported` on other backends.
    #[doc(alias = "cuModuleLoadData")]
    pub fn load(ctx: &Context, image: impl AsRef<[u8]>) -> Result<Self> {
        Self::new(ctx, Code::Binary(image.as_ref()))
    }

    /// Compiles CUDA C with NVRTC, or OpenCL C, for the context's device, and loads it. `options`
    /// go to the compiler.
    ///
    /// # Errors
    /// `Compile` with the compiler's log, `DriverMissing` with what to install if NVRTC is absent,
    /// and `Unsupported` on the CPU backend.
    #[doc(alias = "nvrtcCompileProgram", alias = "clBuildProgram")]
    pub fn compile(ctx: &Context, source: &str, options: &[&str]) -> Result<Self> {
        Self::new(ctx, Code::Source { text: source, options })
    }

    fn new(ctx: &Context, code: Code<'_>) -> Result<Self> {
        let gate = &ctx.shared().gate;
        let id = gate.call(Call::Create, |backend| backend.load_module(code))?;
        let loaded = Backing::Owned(Box::new(Loaded { gate: Arc::clone(gate), id }));
        Ok(Self {
            id,
            code: Arc::new(Allocation::new(ctx.stream(), Place::nowhere(Space::Device), 0, loaded)),
        })
    }

    /// Finds the kernel called `name`. In CUDA C, declare it `extern "C"` so that it keeps its name.
    ///
    /// # Errors
    /// `InvalidArgument` if there is none.
    #[doc(alias = "cuModuleGetFunction", alias = "clCreateKernel")]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let context = self.code.home.context();
        // SAFETY: the module is live while `self` is.
        let function = context
            .shared()
            .gate
            .call(Call::Create, |backend| unsafe { backend.function(self.id, name) })?;
        Ok(Kernel::new(context, name, function, Some(self.clone())))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("device", &self.code.home.shared().device)
            .finish_non_exhaustive()
    }
}

/// A kernel of a [`Module`], or a [closure](Self::from_fn) on the CPU backend. Clones share it.
///
/// ```
/// use memlane::prelude::*;
///
/// let ctx = Device::find("cpu")?.create_context()?;
/// let scale = Kernel::from_fn(&ctx, |x: &[f32], y: &mut [f32], by: f32| {
///     y.iter_mut().zip(x).for_each(|(y, x)| *y = x * by);
/// })?;
/// let x = DeviceBuffer::from_slice(&ctx, &[1.0_f32, 2.0])?;
/// let mut y = DeviceBuffer::<f32>::zeros(&ctx, 2);
/// // SAFETY: the kernel stays inside its buffers, and writes only `y`.
/// unsafe { ctx.stream().launch(&scale, Grid::linear(2), (&x, &mut y, 3.0_f32)) }?;
/// assert_eq!(y.to_vec()?, [3.0, 6.0]);
/// # Ok::<(), memlane::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "CUfunction", alias = "cl_kernel")]
pub struct Kernel(pub(crate) Arc<Entry>);

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) function: Function,
    pub(crate) module: Option<Module>,
    pub(crate) context: Context,
}

impl Kernel {
    pub(super) fn new(
        context: Context,
        name: &str,
        function: Function,
        module: Option<Module>,
    ) -> Self {
        Self(Arc::new(Entry { name: name.to_owned(), function, module, context }))
    }
}

// A closure that panics is never called again.
impl UnwindSafe for Kernel {}
impl RefUnwindSafe for Kernel {}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("name", &self.0.name)
            .field("device", self.0.context.device())
            .finish()
    }
}
