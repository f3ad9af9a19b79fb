//! Uploads numbers to a CUDA card and downloads them again, through the raw driver API.

use std::error::Error;
use std::ptr;

use memlane_sys::driver::{CUresult, Driver};
use memlane_sys::{LoadError, MissingSymbol};

fn check(outcome: Result<CUresult, MissingSymbol>) -> Result<(), Box<dyn Error>> {
    match outcome? {
        CUresult::CUDA_SUCCESS => Ok(()),
        status => Err(format!("the driver returned error {}", status.0).into()),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let cuda = match Driver::load() {
        Err(absent @ LoadError::NotFound { .. }) => {
            println!("This example needs an NVIDIA card: {absent}");
            return Ok(());
        }
        other => other?,
    };

    let sent: Vec<u32> = (0..1024).collect();
    let mut back = vec![0_u32; sent.len()];
    let bytes = size_of_val(&sent[..]);
    let (mut device, mut context, mut buffer) = (0, ptr::null_mut(), 0);
    // SAFETY: each handle is used between its creation and its release, all three buffers are
    // `bytes` long, and these copies are done with host memory when they return.
    unsafe {
        check(cuda.cuInit(0))?;
        check(cuda.cuDeviceGet(&mut device, 0))?;
        check(cuda.cuDevicePrimaryCtxRetain(&mut context, device))?;
        check(cuda.cuCtxSetCurrent(context))?;
        check(cuda.cuMemAlloc_v2(&mut buffer, bytes))?;
        check(cuda.cuMemcpyHtoD_v2(buffer, sent.as_ptr().cast(), bytes))?;
        check(cuda.cuMemcpyDtoH_v2(back.as_mut_ptr().cast(), buffer, bytes))?;
        check(cuda.cuMemFree_v2(buffer))?;
        check(cuda.cuDevicePrimaryCtxRelease_v2(device))?;
    }
    assert_eq!(back, sent);
    println!("{bytes} bytes went to the card and came back unchanged");
    Ok(())
}
