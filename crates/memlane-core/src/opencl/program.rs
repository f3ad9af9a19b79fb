//! Programs built from OpenCL C, their kernels, and launches.

use std::ffi::CStr;
use std::ptr;

use memlane_sys::opencl as sys;

use super::call::{number, text};
use super::{Buffer, Context, Device, Event, Queue};
use crate::Result;

handle!(
    /// OpenCL C source, and the code built from it.
    Program(sys::cl_program),
    clReleaseProgram
);

impl Program {
    /// Makes a program that is not yet built.
    ///
    /// # Safety
    /// The context is live.
    #[doc(alias = "clCreateProgramWithSource")]
    pub unsafe fn from_source(context: Context, source: &CStr) -> Result<Self> {
        // SAFETY: the caller's promise; with no lengths, the one string is read to its NUL.
        unsafe {
            create!(clCreateProgramWithSource(
                context.as_raw(),
                1,
                &mut source.as_ptr(),
                ptr::null()
            ))
        }
        .map(Self)
    }

    /// Compiles and links it. After a failure, [`log`](Self::log) tells why.
    ///
    /// # Safety
    /// The program is live.
    #[doc(alias = "clBuildProgram")]
    pub unsafe fn build(self, device: Device, options: &CStr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(clBuildProgram(
                self.0,
                1,
                &device.as_raw(),
                options.as_ptr(),
                None,
                ptr::null_mut()
            ))
        }
    }

    /// What the compiler said in the last build.
    ///
    /// # Safety
    /// The program is live.
    #[doc(alias = "clGetProgramBuildInfo")]
    pub unsafe fn log(self, device: Device) -> Result<String> {
        // SAFETY: the caller's promise.
        unsafe {
            text(query!(clGetProgramBuildInfo(self.0, device.as_raw(), sys::CL_PROGRAM_BUILD_LOG)))
        }
    }

    /// The names of its kernels.
    ///
    /// # Safety
    /// The program is live.
    #[doc(alias = "clGetProgramInfo")]
    pub unsafe fn kernel_names(self) -> Result<Vec<String>> {
        // SAFETY: the caller's promise.
        let names =
            unsafe { text(query!(clGetProgramInfo(self.0, sys::CL_PROGRAM_KERNEL_NAMES))) }?;
        Ok(names.split_terminator(';').map(str::to_owned).collect())
    }
}

/// The memory that a kernel's parameter lies in or points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AddressSpace {
    /// A buffer or an image.
    Global,
    /// A small buffer that is only read.
    Constant,
    /// Scratch memory of one work group.
    Local,
    /// A value or a sampler.
    Private,
}

handle!(
    /// One function of a program, with the arguments of its next launch.
    Kernel(sys::cl_kernel),
    clReleaseKernel
);

impl Kernel {
    /// Finds a kernel in a built program.
    ///
    /// # Safety
    /// The program is live.
    #[doc(alias = "clCreateKernel")]
    pub unsafe fn create(program: Program, name: &CStr) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { create!(clCreateKernel(program.0, name.as_ptr())) }.map(Self)
    }

    /// How many parameters it has.
    ///
    /// # Safety
    /// The kernel is live.
    #[doc(alias = "clGetKernelInfo")]
    pub unsafe fn param_count(self) -> Result<u32> {
        // SAFETY: the caller's promise.
        unsafe { number(query!(clGetKernelInfo(self.0, sys::CL_KERNEL_NUM_ARGS))) }
    }

    /// A parameter's address space, and its type as declared, such as `float4*`. The program must
    /// have been built with `-cl-kernel-arg-info`.
    ///
    /// # Safety
    /// The kernel is live.
    #[doc(alias = "clGetKernelArgInfo")]
    pub unsafe fn param(self, index: u32) -> Result<(AddressSpace, String)> {
        // SAFETY: the caller's promise.
        let space = match unsafe {
            number(query!(clGetKernelArgInfo(self.0, index, sys::CL_KERNEL_ARG_ADDRESS_QUALIFIER)))
        }? {
            sys::CL_KERNEL_ARG_ADDRESS_GLOBAL => AddressSpace::Global,
            sys::CL_KERNEL_ARG_ADDRESS_CONSTANT => AddressSpace::Constant,
            sys::CL_KERNEL_ARG_ADDRESS_LOCAL => AddressSpace::Local,
            _ => AddressSpace::Private,
        };
        // SAFETY: the caller's promise.
        let name = unsafe {
            text(query!(clGetKernelArgInfo(self.0, index, sys::CL_KERNEL_ARG_TYPE_NAME)))
        }?;
        Ok((space, name))
    }

    /// Passes a value, which is copied.
    ///
    /// # Safety
    /// The kernel is live, no other thread is using it, and the parameter is a value.
    #[doc(alias = "clSetKernelArg")]
    pub unsafe fn set_value(self, index: u32, value: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(clSetKernelArg(self.0, index, value.len(), value.as_ptr().cast())) }
    }

    /// Passes a buffer, or a null pointer.
    ///
    /// # Safety
    /// No other thread is using the kernel, and both handles are live until the launch is queued.
    pub unsafe fn set_buffer(self, index: u32, buffer: Option<Buffer>) -> Result<()> {
        let raw = buffer.map_or(ptr::null_mut(), Buffer::as_raw);
        // SAFETY: the caller's promise.
        unsafe { self.set_value(index, &raw.expose_provenance().to_ne_bytes()) }
    }

    /// Gives a `local` pointer this many bytes in each work group.
    ///
    /// # Safety
    /// The kernel is live, and no other thread is using it.
    pub unsafe fn set_local(self, index: u32, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(clSetKernelArg(self.0, index, bytes, ptr::null())) }
    }
}

impl Queue {
    /// Runs `kernel`, with its present arguments, over `global` work items in groups of `local`.
    ///
    /// # Safety
    /// The handles are live, and the kernel stays within its buffers.
    #[doc(alias = "clEnqueueNDRangeKernel")]
    pub unsafe fn launch(
        self,
        kernel: Kernel,
        global: [usize; 3],
        local: [usize; 3],
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe {
            enqueue!(clEnqueueNDRangeKernel(
                self.as_raw(),
                kernel.0,
                3,
                ptr::null(),
                global.as_ptr(),
                local.as_ptr()
            ))
        }
    }
}
