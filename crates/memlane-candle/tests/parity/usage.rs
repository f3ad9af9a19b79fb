//! Counting the tensors of one size that a device holds, whoever owns them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use candle_core::Device;

/// No other vector of 16-bit elements has this size.
const HOST_BYTES: usize = 137 * 256;

static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(layout: Layout) -> usize {
    usize::from((layout.size(), layout.align()) == (HOST_BYTES, 2))
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(count(layout), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(count(layout), SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The size of the bf16 tensors that are counted.
pub(crate) fn tensor_bytes(device: &Device) -> usize {
    if device.is_cuda() { 512 << 10 } else { HOST_BYTES }
}

/// Gives how many more there are than now.
pub(crate) fn count_tensors(device: &Device) -> Result<impl Fn() -> Result<usize>> {
    let before = now(device)?;
    Ok(move || Ok(now(device)?.saturating_sub(before) / tensor_bytes(device)))
}

fn now(device: &Device) -> Result<usize> {
    device.synchronize()?;
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(card) => used_on(card),
        _ => Ok(LIVE.load(SeqCst) * HOST_BYTES),
    }
}

/// The bytes in use of the driver's pool, which is where candle allocates.
#[cfg(feature = "cuda")]
fn used_on(card: &candle_core::CudaDevice) -> Result<usize> {
    use candle_core::cuda::cudarc::driver::sys;

    let context = card.cuda_stream().context().clone();
    if crate::is_stand_in() {
        // It has no such pool, but counts every byte.
        let ours = memlane_cudarc::context(&context)?;
        ours.trim()?;
        let (free, total) = context.mem_get_info()?;
        return Ok(total - free - ours.stats().reserved_bytes);
    }
    let (mut pool, mut bytes) = (std::ptr::null_mut(), 0_u64);
    let name = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
    // SAFETY: each pointer is to a local of the type that the driver writes.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&raw mut pool, context.cu_device()).result()?;
        sys::cuMemPoolGetAttribute(pool, name, (&raw mut bytes).cast()).result()?;
    }
    Ok(bytes as usize)
}
