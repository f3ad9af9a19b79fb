//! Loading device code and launching its kernels.

use std::ffi::{CString, c_void};
use std::ptr;

use memlane_sys::driver::{CUjit_option, CUresult};

use super::{Driver, Function, FunctionAttribute, Module, Stream, until_nul};
use crate::{Error, ErrorKind, Result};

const LOG_BYTES: usize = 16 << 10;

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchConfig {
    /// Blocks in the grid, along x, y and z.
    pub grid: [u32; 3],
    /// Threads in a block, along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory per block.
    pub shared_bytes: u32,
}

/// Where one of a kernel's parameters lies. The driver does not know its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Parameter {
    /// Bytes from the start of the first parameter.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

impl Driver {
    /// Loads PTX text, a cubin or a fatbin. If PTX does not compile, the error holds the log.
    ///
    /// # Safety
    /// A binary image is whole: the driver follows the offsets in it, and is told no length.
    #[doc(alias = "cuModuleLoadDataEx")]
    pub unsafe fn module_load(self, image: &[u8]) -> Result<Module> {
        // A copy, since text must end in a zero byte and a binary must be aligned.
        let mut aligned = vec![0_u64; image.len() / 8 + 1];
        // SAFETY: the new buffer is longer than the image.
        unsafe {
            ptr::copy_nonoverlapping(image.as_ptr(), aligned.as_mut_ptr().cast(), image.len())
        };

        let mut log = vec![0_u8; LOG_BYTES];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values: [*mut c_void; 2] =
            [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
        let mut module = ptr::null_mut();
        // SAFETY: the caller's promise, and the log has the stated size.
        let status = unsafe {
            self.table.cuModuleLoadDataEx(
                &mut module,
                aligned.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        }?;
        match status {
            CUresult::CUDA_SUCCESS => Ok(Module(module)),
            _ => Err(self.error("cuModuleLoadDataEx", status, &until_nul(&log))),
        }
    }

    /// Unloads a module and its kernels.
    ///
    /// # Safety
    /// The caller owns the live module, and no launch or graph needs it any more.
    #[doc(alias = "cuModuleUnload")]
    pub unsafe fn module_unload(self, module: Module) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuModuleUnload(module.0)) }
    }

    /// The kernel of this name. One that is not `extern "C"` goes by its mangled name.
    ///
    /// # Safety
    /// The module is live.
    #[doc(alias = "cuModuleGetFunction")]
    pub unsafe fn module_function(self, module: Module, name: &str) -> Result<Function> {
        let symbol = CString::new(name).map_err(|_| {
            Error::new(
                ErrorKind::InvalidArgument,
                format!("the kernel name {name:?} holds a zero byte"),
            )
        })?;
        let mut function = ptr::null_mut();
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuModuleGetFunction(&mut function, module.0, symbol.as_ptr())) }
            .map_err(|error| error.context(format!("looking for the kernel {name:?}")))?;
        Ok(Function(function))
    }

    /// The kernel's parameters, in order. Drivers before 12.4 give [`ErrorKind::Unsupported`].
    ///
    /// # Safety
    /// The function is live.
    #[doc(alias = "cuFuncGetParamInfo")]
    pub unsafe fn function_parameters(self, function: Function) -> Result<Vec<Parameter>> {
        let mut parameters = Vec::new();
        loop {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the caller's promise, and both pointers are valid for one write.
            match unsafe {
                self.table.cuFuncGetParamInfo(function.0, parameters.len(), &mut offset, &mut size)
            } {
                // Asking past the end is the only way to learn the count.
                Ok(CUresult::CUDA_ERROR_INVALID_VALUE) => return Ok(parameters),
                outcome => self.check("cuFuncGetParamInfo", outcome)?,
            }
            parameters.push(Parameter { offset, size });
        }
    }

    /// One property of a kernel, such as its largest block.
    ///
    /// # Safety
    /// The function is live.
    #[doc(alias = "cuFuncGetAttribute")]
    pub unsafe fn function_attribute(
        self,
        function: Function,
        attribute: FunctionAttribute,
    ) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the caller's promise, and the pointer is valid for one write.
        unsafe { call!(self, cuFuncGetAttribute(&mut value, attribute, function.0)) }?;
        Ok(value)
    }

    /// Sets one property of a kernel, such as its limit on dynamic shared memory.
    ///
    /// # Safety
    /// The function is live.
    #[doc(alias = "cuFuncSetAttribute")]
    pub unsafe fn function_set_attribute(
        self,
        function: Function,
        attribute: FunctionAttribute,
        value: i32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuFuncSetAttribute(function.0, attribute, value)) }
    }

    /// Enqueues a kernel. Each of `arguments` points to a value, which is copied before this returns.
    ///
    /// # Safety
    /// The function and stream are live, the arguments match the parameters in number and type, and
    /// all that the kernel touches stays valid until it is done.
    #[inline]
    #[doc(alias = "cuLaunchKernel")]
    pub unsafe fn launch(
        self,
        function: Function,
        config: LaunchConfig,
        arguments: &[*mut c_void],
        stream: Stream,
    ) -> Result<()> {
        let LaunchConfig { grid, block, shared_bytes } = config;
        let arguments = argument_list(arguments);
        // SAFETY: the caller's promise. The driver only reads the list.
        unsafe {
            call!(
                self,
                cuLaunchKernel(
                    function.0,
                    grid[0],
                    grid[1],
                    grid[2],
                    block[0],
                    block[1],
                    block[2],
                    shared_bytes,
                    stream.0,
                    arguments,
                    ptr::null_mut(),
                )
            )
        }
    }
}

/// The driver wants null for no arguments, not an empty slice's dangling pointer.
#[inline]
pub(super) fn argument_list(arguments: &[*mut c_void]) -> *mut *mut c_void {
    if arguments.is_empty() { ptr::null_mut() } else { arguments.as_ptr().cast_mut() }
}
