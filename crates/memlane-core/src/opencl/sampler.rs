//! Samplers, and passing them and images to kernels.

use memlane_sys::opencl as sys;

use super::call::number;
use super::{Context, Image, Kernel};
use crate::Result;

/// How a sample between elements is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum FilterMode {
    /// From the nearest element.
    Nearest = sys::CL_FILTER_NEAREST,
    /// By interpolation. The samples must be floats.
    Linear = sys::CL_FILTER_LINEAR,
}

/// What a sample outside the image gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum AddressMode {
    /// The edge.
    Clamp = sys::CL_ADDRESS_CLAMP_TO_EDGE,
    /// The image repeated. It needs normalized coordinates.
    Wrap = sys::CL_ADDRESS_REPEAT,
}

handle!(
    /// The way in which a kernel reads an image.
    Sampler(sys::cl_sampler),
    clReleaseSampler
);

impl Sampler {
    /// Makes a sampler, whose coordinates run from 0 to 1 if `normalized`, and else count elements.
    ///
    /// # Safety
    /// The context is live.
    #[doc(alias = "clCreateSampler")]
    pub unsafe fn create(
        context: Context,
        filter: FilterMode,
        address: AddressMode,
        normalized: bool,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            create!(clCreateSampler(
                context.as_raw(),
                normalized.into(),
                address as u32,
                filter as u32
            ))
        }
        .map(Self)
    }
}

impl Kernel {
    /// Whether an image parameter is declared `read_only`.
    ///
    /// # Safety
    /// The kernel is live.
    pub unsafe fn is_read_only(self, index: u32) -> Result<bool> {
        // SAFETY: the caller's promise.
        let access: u32 = unsafe {
            number(query!(clGetKernelArgInfo(
                self.as_raw(),
                index,
                sys::CL_KERNEL_ARG_ACCESS_QUALIFIER
            )))
        }?;
        Ok(access == sys::CL_KERNEL_ARG_ACCESS_READ_ONLY)
    }

    /// Passes an image.
    ///
    /// # Safety
    /// As for [`set_buffer`](Self::set_buffer).
    pub unsafe fn set_image(self, index: u32, image: Image) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.set_value(index, &image.as_raw().expose_provenance().to_ne_bytes()) }
    }

    /// Passes a sampler.
    ///
    /// # Safety
    /// No other thread is using the kernel, and both handles are live until the launch has run.
    pub unsafe fn set_sampler(self, index: u32, sampler: Sampler) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.set_value(index, &sampler.0.expose_provenance().to_ne_bytes()) }
    }
}
