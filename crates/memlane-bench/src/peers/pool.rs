//! The CUDA driver's stream-ordered allocator at its best: a pool that never releases memory.

use std::ptr;

use anyhow::Result;
use memlane_core::driver::{DevicePtr, Driver, Stream};
use memlane_sys::driver::{
    CUmemAllocationType, CUmemLocation, CUmemLocationType, CUmemPool_attribute, CUmemPoolProps,
    CUmemoryPool,
};

use super::Cuda;

/// A pool of its own, since tuning the default one would change cudarc's figures.
pub(crate) struct DriverPool {
    driver: Driver,
    pool: CUmemoryPool,
}

// SAFETY: the driver's pools may be used from any thread.
unsafe impl Sync for DriverPool {}

impl DriverPool {
    pub(crate) fn new(cuda: &Cuda) -> Result<Self> {
        Self::with_limit(cuda, 0)
    }

    /// A pool that holds at most `limit` bytes, or for 0 any number. Drivers before 12.2 refuse a limit.
    pub(crate) fn with_limit(cuda: &Cuda, limit: usize) -> Result<Self> {
        let location = CUmemLocation {
            type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: cuda.device.as_raw(),
        };
        let allocation = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let properties = CUmemPoolProps {
            allocType: allocation,
            location,
            maxSize: limit,
            ..Default::default()
        };
        let (driver, mut pool, mut threshold) = (cuda.driver, ptr::null_mut(), u64::MAX);
        // SAFETY: the pointers are valid for the calls, and the threshold is a `u64`.
        unsafe {
            driver
                .check("cuMemPoolCreate", driver.table().cuMemPoolCreate(&mut pool, &properties))?;
            let name = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let set = driver.table().cuMemPoolSetAttribute(pool, name, (&raw mut threshold).cast());
            driver.check("cuMemPoolSetAttribute", set)?;
        }
        Ok(Self { driver, pool })
    }

    /// # Safety
    /// The stream outlives the block.
    #[inline]
    pub(crate) unsafe fn allocate(&self, bytes: usize, stream: Stream) -> Result<PoolBlock> {
        let (driver, mut address) = (self.driver, 0);
        // SAFETY: the pool and the stream are live.
        let made = unsafe {
            driver.table().cuMemAllocFromPoolAsync(&mut address, bytes, self.pool, stream.as_raw())
        };
        driver.check("cuMemAllocFromPoolAsync", made)?;
        Ok(PoolBlock { driver, address, stream })
    }

    /// The most memory that the pool has held.
    pub(crate) fn most_reserved(&self) -> Result<usize> {
        let (name, mut bytes) = (CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0_u64);
        // SAFETY: the pool is live, and the value is a `u64`.
        let read = unsafe {
            self.driver.table().cuMemPoolGetAttribute(self.pool, name, (&raw mut bytes).cast())
        };
        self.driver.check("cuMemPoolGetAttribute", read)?;
        Ok(bytes.try_into()?)
    }
}

impl Drop for DriverPool {
    fn drop(&mut self) {
        // SAFETY: the pool is ours. The driver keeps it until its last block is freed.
        let _ = unsafe { self.driver.table().cuMemPoolDestroy(self.pool) };
    }
}

pub(crate) struct PoolBlock {
    driver: Driver,
    address: DevicePtr,
    stream: Stream,
}

impl Drop for PoolBlock {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the block is ours, and its stream outlives it.
        let _ = unsafe { self.driver.table().cuMemFreeAsync(self.address, self.stream.as_raw()) };
    }
}
