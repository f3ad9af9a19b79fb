//! Managed memory and its hints. Ranges round outward to whole pages.
//!
//! Advice and prefetch use the original symbols, which every driver from 12.0 to 13 exports. The
//! `_v2` ones add only NUMA nodes as locations.

use memlane_sys::driver::{CUmem_advise, CUmemAttach_flags};

use super::{DevicePtr, Driver, Stream};
use crate::{Location, MemoryAdvise, RangeAdvice, Result};

impl Driver {
    /// Allocates memory that the host and every stream reach at one address. It is not zeroed.
    #[doc(alias = "cuMemAllocManaged")]
    pub fn alloc_managed(self, bytes: usize) -> Result<DevicePtr> {
        let mut address = 0;
        // SAFETY: the pointer is valid for one write.
        unsafe {
            call!(
                self,
                cuMemAllocManaged(&mut address, bytes, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0)
            )
        }?;
        Ok(address)
    }

    /// Says how a range of managed memory will be used.
    #[doc(alias = "cuMemAdvise")]
    pub fn advise(
        self,
        address: DevicePtr,
        bytes: usize,
        advice: MemoryAdvise,
        location: Location,
    ) -> Result<()> {
        // SAFETY: the driver checks the range, and advice changes no contents.
        unsafe {
            call!(self, cuMemAdvise(address, bytes, CUmem_advise(advice.into()), location.id()))
        }
    }

    /// Enqueues a move of a range of managed memory to `location`.
    ///
    /// # Safety
    /// The stream is live, and the memory stays allocated until the move is done.
    #[doc(alias = "cuMemPrefetchAsync")]
    pub unsafe fn prefetch_async(
        self,
        address: DevicePtr,
        bytes: usize,
        location: Location,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemPrefetchAsync(address, bytes, location.id(), stream.0)) }
    }

    /// Reads back the advice and the last prefetch of a range of managed memory.
    #[doc(alias = "cuMemRangeGetAttribute")]
    pub fn range_advice(self, address: DevicePtr, bytes: usize) -> Result<RangeAdvice> {
        RangeAdvice::read(self.device_count()?, &mut |attribute, values| {
            let size = size_of_val(values);
            // SAFETY: the buffer has the stated size, and the range is only looked up.
            unsafe {
                call!(
                    self,
                    cuMemRangeGetAttribute(
                        values.as_mut_ptr().cast(),
                        size,
                        attribute,
                        address,
                        bytes
                    )
                )
            }
        })
    }
}
