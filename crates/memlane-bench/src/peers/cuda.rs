//! The raw CUDA driver and cudarc, on the primary context that memlane uses too.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaStream};
use memlane_core::driver::{Context, Device, DevicePtr, Driver, Function, HostAllocFlags, Stream};

use crate::lap::Lap;
use crate::{data, kernels};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Up,
    Down,
}

/// Its handles last until the process ends.
pub(crate) struct Cuda {
    pub(crate) driver: Driver,
    pub(crate) device: Device,
    pub(crate) stream: Stream,
    context: Context,
    ordinal: usize,
    pinned_bytes: usize,
    pinned: RefCell<&'static mut [u8]>,
}

impl Cuda {
    /// Leaves the context current on this thread.
    pub(crate) fn open(ordinal: usize, pinned_bytes: usize) -> Result<Self> {
        let driver = Driver::load()?;
        let device = driver.device(ordinal.try_into()?)?;
        let context = driver.primary_context_retain(device)?;
        // SAFETY: the context is never released.
        unsafe { driver.set_current_context(Some(context)) }?;
        let (stream, pinned) = (driver.stream_create()?, RefCell::default());
        Ok(Self { driver, device, stream, context, ordinal, pinned_bytes, pinned })
    }

    pub(crate) fn make_current(&self, current: bool) -> Result<()> {
        // SAFETY: the context is never released.
        Ok(unsafe { self.driver.set_current_context(current.then_some(self.context)) }?)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        Ok(unsafe { self.driver.stream_synchronize(self.stream) }?)
    }

    /// cudarc as it comes, and at its fastest.
    pub(crate) fn cudarc_settings(&self) -> Result<[(&'static str, Arc<CudaStream>); 2]> {
        let plain = CudaContext::new(self.ordinal)?.default_stream();
        Ok([("cudarc", plain), ("cudarc untracked", self.cudarc(false)?.new_stream()?)])
    }

    pub(crate) fn cudarc(&self, tracked: bool) -> Result<Arc<CudaContext>> {
        let context = CudaContext::new(self.ordinal)?;
        if !tracked {
            // SAFETY: every benchmark keeps each slice to the stream that made it.
            unsafe { context.disable_event_tracking() };
        }
        Ok(context)
    }

    /// One of the benchmarks' kernels.
    pub(crate) fn function(&self, name: &str) -> Result<Function> {
        // SAFETY: the image is our own PTX, and its module is never unloaded.
        unsafe {
            let module = self.driver.module_load(kernels::PTX.as_bytes())?;
            Ok(self.driver.module_function(module, name)?)
        }
    }

    /// The driver's own pinned memory. It is slow to make, so all rows share it.
    pub(crate) fn pinned(&self) -> Result<RefMut<'_, [u8]>> {
        let mut pinned = self.pinned.borrow_mut();
        if pinned.is_empty() {
            let random = data::random(self.pinned_bytes);
            let start = self.driver.host_alloc(random.len(), HostAllocFlags::empty())?;
            // SAFETY: the memory is ours alone and never freed, and the driver gives it as zeros.
            *pinned = unsafe { std::slice::from_raw_parts_mut(start, random.len()) };
            data::copy(&random, &mut pinned);
        }
        Ok(RefMut::map(pinned, |pinned| &mut **pinned))
    }

    /// Device memory that holds `data`.
    pub(crate) fn block(&self, data: &[u8]) -> Result<Block<'_>> {
        let block = self.empty_block(data.len())?;
        // SAFETY: both sides have the length, and the copy ends before `data` is given back.
        unsafe { self.driver.upload_async(block.address, data.as_ptr(), data.len(), self.stream) }?;
        self.synchronize()?;
        Ok(block)
    }

    pub(crate) fn empty_block(&self, bytes: usize) -> Result<Block<'_>> {
        Ok(Block { cuda: self, address: self.driver.alloc(bytes)?, bytes })
    }

    /// A contender that sets PCIe's limit: whole copies of `bytes` to or from pinned memory.
    pub(crate) fn limit(
        &self,
        direction: Direction,
        bytes: usize,
        calls: usize,
    ) -> Result<impl FnMut(&mut Lap) -> Result<()>> {
        let block = self.block(&self.pinned()?[..bytes])?;
        let mut turn = 0;
        Ok(move |lap: &mut Lap| {
            let (mut pinned, device) = (self.pinned()?, block.address());
            lap.time(calls * bytes, || {
                for _ in 0..calls {
                    turn = (turn + 1) % (pinned.len() / bytes);
                    let host = pinned[turn * bytes..][..bytes].as_mut_ptr();
                    // SAFETY: both sides hold `bytes`, and stay borrowed until the copy has ended.
                    unsafe {
                        match direction {
                            Direction::Up => {
                                self.driver.upload_async(device, host, bytes, self.stream)
                            }
                            Direction::Down => {
                                self.driver.download_async(host, device, bytes, self.stream)
                            }
                        }
                    }?;
                    self.synchronize()?;
                }
                Ok(())
            })
        })
    }
}

/// Memory from `cuMemAlloc`.
pub(crate) struct Block<'a> {
    cuda: &'a Cuda,
    address: DevicePtr,
    bytes: usize,
}

impl Block<'_> {
    /// A method, so that a closure which uses the address holds the whole block.
    pub(crate) fn address(&self) -> DevicePtr {
        self.address
    }

    /// Fills `target` from the block's start.
    pub(crate) fn read(&self, target: &mut [u8]) -> Result<()> {
        assert!(target.len() <= self.bytes);
        let Cuda { driver, stream, .. } = *self.cuda;
        // SAFETY: both sides have the length, and the copy ends before `target` is given back.
        unsafe { driver.download_async(target.as_mut_ptr(), self.address, target.len(), stream) }?;
        self.cuda.synchronize()
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for work on it.
        let _ = unsafe { self.cuda.driver.free(self.address) };
    }
}
