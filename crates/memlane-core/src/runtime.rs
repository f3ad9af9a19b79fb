//! Thin calls into the CUDA runtime, for programs that already think in `cudaMalloc`.
//!
//! libcudart 12 and 13 give some functions different signatures under one name. Each call here
//! passes what the loaded version expects, so one binary is right on both. Calls act on the thread's
//! current device. Size 0 and new memory behave as in C: nothing is zeroed.

use std::ffi::{c_int, c_void};
use std::ptr;

use memlane_sys::MissingSymbol;
use memlane_sys::runtime::{
    self as sys, cudaError, cudaMemRangeAttribute, cudaMemoryType, v12, v13,
};

use crate::driver::Stream;
use crate::{
    Error, ErrorKind, Location, MemoryAdvise, MemoryCopyKind, MemoryType, PointerAttributes,
    RangeAdvice, Result, cuda_status,
};

/// Calls a function that both versions declare alike.
macro_rules! raw {
    ($runtime:expr, $name:ident($($argument:expr),* $(,)?)) => {
        match $runtime.table {
            Table::V12(table) => table.$name($($argument),*),
            Table::V13(table) => table.$name($($argument),*),
        }
    };
}

/// As `raw!`, and checks the status.
macro_rules! call {
    ($runtime:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $runtime.check(stringify!($name), raw!($runtime, $name($($argument),*)))
    };
}

/// A loaded CUDA runtime.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    table: Table,
}

#[derive(Clone, Copy, Debug)]
enum Table {
    V12(&'static v12::Runtime12),
    V13(&'static v13::Runtime13),
}

impl Runtime {
    /// The first runtime found in the [usual places](sys::Runtime::load). It loads without a driver.
    pub fn load() -> Result<Self> {
        Self::from_table(sys::Runtime::load()?)
    }

    /// Uses a runtime that is loaded already.
    pub fn from_table(table: &'static sys::Runtime) -> Result<Self> {
        let table = match table {
            sys::Runtime::V12(table) => Table::V12(table),
            sys::Runtime::V13(table) => Table::V13(table),
            other => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    format!("{other:?} is of an unknown version"),
                ));
            }
        };
        Ok(Self { table })
    }

    /// The library's version, as major and minor.
    #[doc(alias = "cudaRuntimeGetVersion")]
    pub fn version(self) -> Result<(u32, u32)> {
        let mut version = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cudaRuntimeGetVersion(&mut version)) }?;
        Ok((version as u32 / 1000, version as u32 % 1000 / 10))
    }

    /// How many cards the process can see. With no driver, or one older than the runtime, this is
    /// [`ErrorKind::DriverMissing`].
    #[doc(alias = "cudaGetDeviceCount")]
    pub fn device_count(self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cudaGetDeviceCount(&mut count)) }?;
        Ok(count as u32)
    }

    /// Makes this card's primary context the thread's current one.
    #[doc(alias = "cudaSetDevice")]
    pub fn set_device(self, ordinal: u32) -> Result<()> {
        // SAFETY: the call takes no pointer.
        unsafe { call!(self, cudaSetDevice(ordinal as c_int)) }
    }

    /// Waits for all work on the current device.
    #[doc(alias = "cudaDeviceSynchronize")]
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the call takes no argument.
        unsafe { call!(self, cudaDeviceSynchronize()) }
    }

    /// Allocates device memory.
    #[doc(alias = "cudaMalloc")]
    pub fn alloc(self, bytes: usize) -> Result<*mut c_void> {
        let mut memory = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cudaMalloc(&mut memory, bytes)) }?;
        Ok(memory)
    }

    /// Allocates memory that the host and every stream reach at one address.
    #[doc(alias = "cudaMallocManaged")]
    pub fn alloc_managed(self, bytes: usize) -> Result<*mut c_void> {
        let mut memory = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cudaMallocManaged(&mut memory, bytes, sys::cudaMemAttachGlobal)) }?;
        Ok(memory)
    }

    /// Frees device or managed memory.
    ///
    /// # Safety
    /// The caller owns the allocation, and nothing uses it any more.
    #[doc(alias = "cudaFree")]
    pub unsafe fn free(self, memory: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cudaFree(memory)) }
    }

    /// Allocates page-locked host memory.
    #[doc(alias("cudaHostAlloc", "cudaMallocHost"))]
    pub fn host_alloc(self, bytes: usize) -> Result<*mut c_void> {
        let mut memory = ptr::null_mut();
        // SAFETY: the pointer is valid for one write.
        unsafe { call!(self, cudaHostAlloc(&mut memory, bytes, sys::cudaHostAllocDefault)) }?;
        Ok(memory)
    }

    /// Frees what [`host_alloc`](Self::host_alloc) returned.
    ///
    /// # Safety
    /// The caller owns the allocation, and nothing uses it any more.
    #[doc(alias = "cudaFreeHost")]
    pub unsafe fn host_free(self, memory: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cudaFreeHost(memory)) }
    }

    /// Copies on the null stream. Host memory is free for other use once this returns.
    ///
    /// # Safety
    /// Both ranges are valid, do not overlap, and lie where `kind` says.
    #[inline]
    #[doc(alias = "cudaMemcpy")]
    pub unsafe fn copy(
        self,
        target: *mut c_void,
        source: *const c_void,
        bytes: usize,
        kind: MemoryCopyKind,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cudaMemcpy(target, source, bytes, kind.into())) }
    }

    /// Enqueues a copy on `stream`.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), until the copy is done; and the stream is live.
    #[inline]
    #[doc(alias = "cudaMemcpyAsync")]
    pub unsafe fn copy_async(
        self,
        target: *mut c_void,
        source: *const c_void,
        bytes: usize,
        kind: MemoryCopyKind,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The driver's streams are the runtime's.
        unsafe {
            call!(self, cudaMemcpyAsync(target, source, bytes, kind.into(), stream.as_raw().cast()))
        }
    }

    /// Says how a range of managed memory will be used.
    #[doc(alias = "cudaMemAdvise")]
    #[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the address is only looked up")]
    pub fn advise(
        self,
        memory: *const c_void,
        bytes: usize,
        advice: MemoryAdvise,
        location: Location,
    ) -> Result<()> {
        // SAFETY: the runtime checks the range, and advice changes no contents.
        let outcome = unsafe {
            match self.table {
                Table::V12(table) => {
                    table.cudaMemAdvise(memory, bytes, advice.into(), location.id())
                }
                Table::V13(table) => {
                    table.cudaMemAdvise(memory, bytes, advice.into(), location_13(location))
                }
            }
        };
        self.check("cudaMemAdvise", outcome)
    }

    /// Enqueues a move of a range of managed memory to `location`.
    ///
    /// # Safety
    /// The stream is live, and the memory stays allocated until the move is done.
    #[doc(alias = "cudaMemPrefetchAsync")]
    pub unsafe fn prefetch_async(
        self,
        memory: *const c_void,
        bytes: usize,
        location: Location,
        stream: Stream,
    ) -> Result<()> {
        let stream = stream.as_raw().cast();
        // SAFETY: the caller's promise. The driver's streams are the runtime's.
        let outcome = unsafe {
            match self.table {
                Table::V12(table) => {
                    table.cudaMemPrefetchAsync(memory, bytes, location.id(), stream)
                }
                Table::V13(table) => {
                    table.cudaMemPrefetchAsync(memory, bytes, location_13(location), 0, stream)
                }
            }
        };
        self.check("cudaMemPrefetchAsync", outcome)
    }

    /// Reads back the advice and the last prefetch of a range of managed memory.
    #[doc(alias = "cudaMemRangeGetAttribute")]
    #[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the address is only looked up")]
    pub fn range_advice(self, memory: *const c_void, bytes: usize) -> Result<RangeAdvice> {
        RangeAdvice::read(self.device_count()?, &mut |attribute, values| {
            // The runtime numbers these attributes as the driver does.
            let (attribute, size) = (cudaMemRangeAttribute(attribute.0), size_of_val(values));
            // SAFETY: the buffer has the stated size, and the range is only looked up.
            unsafe {
                call!(
                    self,
                    cudaMemRangeGetAttribute(
                        values.as_mut_ptr().cast(),
                        size,
                        attribute,
                        memory,
                        bytes
                    )
                )
            }
        })
    }

    /// What the runtime knows of any address.
    #[doc(alias = "cudaPointerGetAttributes")]
    #[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the address is only looked up")]
    pub fn pointer_attributes(self, memory: *const c_void) -> Result<PointerAttributes> {
        macro_rules! query {
            ($table:ident, $version:ident) => {{
                let mut found = $version::cudaPointerAttributes::default();
                // SAFETY: the structure is this version's own, and the address is only looked up.
                let outcome = unsafe { $table.cudaPointerGetAttributes(&mut found, memory) };
                (outcome, found.type_, found.device, found.devicePointer)
            }};
        }
        let (outcome, kind, device, mapped) = match self.table {
            Table::V12(table) => query!(table, v12),
            Table::V13(table) => query!(table, v13),
        };
        self.check("cudaPointerGetAttributes", outcome)?;
        let memory_type = match kind {
            cudaMemoryType::cudaMemoryTypeHost => MemoryType::PageLocked,
            cudaMemoryType::cudaMemoryTypeDevice | cudaMemoryType::cudaMemoryTypeManaged => {
                MemoryType::Device
            }
            _ => MemoryType::Host,
        };
        let managed = kind == cudaMemoryType::cudaMemoryTypeManaged;
        Ok(PointerAttributes::new(memory_type, managed, device, mapped as u64))
    }

    #[inline]
    fn check(self, call: &'static str, outcome: Result<cudaError, MissingSymbol>) -> Result<()> {
        match outcome? {
            cudaError::cudaSuccess => Ok(()),
            status => Err(self.error(call, status)),
        }
    }

    #[cold]
    #[inline(never)]
    fn error(self, call: &'static str, status: cudaError) -> Error {
        // SAFETY: these take no pointer, and return static strings for any status.
        let (name, description) = unsafe {
            // The runtime remembers a failure, and another library's next check would take it for its own.
            let _ = raw!(self, cudaGetLastError());
            (
                cuda_status::text(raw!(self, cudaGetErrorName(status)).unwrap_or(ptr::null())),
                cuda_status::text(raw!(self, cudaGetErrorString(status)).unwrap_or(ptr::null())),
            )
        };
        let name = name.as_deref().unwrap_or("an unknown status");
        Error::vendor(
            cuda_status::kind(status.0),
            call,
            status.0 as i32,
            name,
            &description.unwrap_or_default(),
        )
    }
}

fn location_13(location: Location) -> v13::cudaMemLocation {
    let (type_, id) = match location {
        Location::Host => (v13::cudaMemLocationType::cudaMemLocationTypeHost, 0),
        Location::Device(_) => (v13::cudaMemLocationType::cudaMemLocationTypeDevice, location.id()),
    };
    v13::cudaMemLocation { type_, id }
}
