//! Platforms, devices and contexts. Having none of the first two is an empty list, not an error.

use std::ptr;
use std::sync::atomic::Ordering;

use memlane_sys::opencl as sys;

use super::call::{ONE_AT_A_TIME, check, number, text};
use crate::Result;

handle!(
    /// One vendor's OpenCL driver.
    Platform(sys::cl_platform_id)
);

impl Platform {
    /// The installed platforms. Fails with `DriverMissing` if there is no OpenCL library.
    #[doc(alias = "clGetPlatformIDs")]
    pub fn all() -> Result<Vec<Self>> {
        let api = sys::OpenCl::load()?;
        let mut count = 0;
        // SAFETY: only the count is written.
        match unsafe { api.clGetPlatformIDs(0, ptr::null_mut(), &mut count) }? {
            sys::CL_PLATFORM_NOT_FOUND_KHR => return Ok(Vec::new()),
            status => check("clGetPlatformIDs", status)?,
        }
        let mut all = vec![Self(ptr::null_mut()); count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` handles, and `Self` is transparent.
            unsafe { call!(clGetPlatformIDs(count, all.as_mut_ptr().cast(), ptr::null_mut())) }?;
        }
        // The simulator runs commands inside the calls that wait for them, so turns cannot deadlock.
        if all.iter().any(|platform| platform.name().is_ok_and(|name| name == "Oclgrind")) {
            ONE_AT_A_TIME.store(true, Ordering::Relaxed);
        }
        Ok(all)
    }

    /// The platform's name.
    #[doc(alias = "clGetPlatformInfo")]
    pub fn name(self) -> Result<String> {
        // SAFETY: a platform is always live.
        unsafe { text(query!(clGetPlatformInfo(self.0, sys::CL_PLATFORM_NAME))) }
    }

    /// The newest OpenCL that it implements, as in `OpenCL 3.0 CUDA 13.0.84`.
    pub fn version(self) -> Result<String> {
        // SAFETY: a platform is always live.
        unsafe { text(query!(clGetPlatformInfo(self.0, sys::CL_PLATFORM_VERSION))) }
    }

    /// Its devices, of every type.
    #[doc(alias = "clGetDeviceIDs")]
    pub fn devices(self) -> Result<Vec<Device>> {
        let api = sys::OpenCl::load()?;
        let any = sys::CL_DEVICE_TYPE_ALL.into();
        let mut count = 0;
        // SAFETY: a platform is always live, and only the count is written.
        match unsafe { api.clGetDeviceIDs(self.0, any, 0, ptr::null_mut(), &mut count) }? {
            sys::CL_DEVICE_NOT_FOUND => return Ok(Vec::new()),
            status => check("clGetDeviceIDs", status)?,
        }
        let mut all = vec![Device(ptr::null_mut()); count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` handles, and `Device` is transparent.
            unsafe {
                call!(clGetDeviceIDs(self.0, any, count, all.as_mut_ptr().cast(), ptr::null_mut()))
            }?;
        }
        Ok(all)
    }
}

handle!(
    /// A device of some platform.
    #[doc(alias = "clGetDeviceInfo")]
    Device(sys::cl_device_id)
);

impl Device {
    pub(super) fn number<T: Default>(self, property: u32) -> Result<T> {
        // SAFETY: a device is always live, and the driver is told how much room there is.
        unsafe { number(query!(clGetDeviceInfo(self.0, property))) }
    }

    fn bytes(self, property: u32) -> Result<usize> {
        Ok(usize::try_from(self.number::<u64>(property)?).unwrap_or(usize::MAX))
    }

    /// The product's name.
    pub fn name(self) -> Result<String> {
        // SAFETY: a device is always live.
        unsafe { text(query!(clGetDeviceInfo(self.0, sys::CL_DEVICE_NAME))) }
    }

    /// The newest OpenCL that it supports, which may be older than [its platform's](Platform::version).
    pub fn version(self) -> Result<String> {
        // SAFETY: a device is always live.
        unsafe { text(query!(clGetDeviceInfo(self.0, sys::CL_DEVICE_VERSION))) }
    }

    /// Whether it can run commands now.
    pub fn is_available(self) -> Result<bool> {
        Ok(self.number::<u32>(sys::CL_DEVICE_AVAILABLE)? != 0)
    }

    /// The maker's PCI vendor number, such as `0x10de` for NVIDIA.
    pub fn vendor_id(self) -> Result<u32> {
        self.number(sys::CL_DEVICE_VENDOR_ID)
    }

    /// Whether it is a GPU.
    pub fn is_gpu(self) -> Result<bool> {
        Ok(self.number::<u64>(sys::CL_DEVICE_TYPE)? & u64::from(sys::CL_DEVICE_TYPE_GPU) != 0)
    }

    /// The bytes of global memory.
    pub fn total_memory(self) -> Result<usize> {
        self.bytes(sys::CL_DEVICE_GLOBAL_MEM_SIZE)
    }

    /// The bytes in the largest buffer. Some drivers accept a larger one, and fail at its first use.
    pub fn max_allocation(self) -> Result<usize> {
        self.bytes(sys::CL_DEVICE_MAX_MEM_ALLOC_SIZE)
    }

    /// A sub-buffer starts at a multiple of this many bytes.
    pub fn base_alignment(self) -> Result<usize> {
        Ok(self.number::<u32>(sys::CL_DEVICE_MEM_BASE_ADDR_ALIGN)? as usize / 8)
    }
}

handle!(
    /// The scope in which buffers, queues, events and programs can be used together.
    Context(sys::cl_context),
    clReleaseContext
);

impl Context {
    /// Takes one more reference, to be given back with [`Self::release`].
    ///
    /// # Safety
    /// The context is live.
    #[doc(alias = "clRetainContext")]
    pub unsafe fn retain(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(clRetainContext(self.0)) }
    }

    /// Makes a context on one device.
    #[doc(alias = "clCreateContext")]
    pub fn create(device: Device) -> Result<Self> {
        let platform: isize = device.number(sys::CL_DEVICE_PLATFORM)?;
        let properties = [sys::CL_CONTEXT_PLATFORM as isize, platform, 0];
        // SAFETY: the device is live, and the list names its platform and ends in 0.
        unsafe {
            create!(clCreateContext(properties.as_ptr(), 1, &device.0, None, ptr::null_mut()))
        }
        .map(Self)
    }
}
