//! Uploads numbers to a CUDA card and downloads them again, through the thin typed calls.

use memlane_core::driver::Driver;
use memlane_core::{ErrorKind, Result};

fn main() -> Result<()> {
    let cuda = match Driver::load() {
        Err(absent) if matches!(absent.kind(), ErrorKind::DriverMissing | ErrorKind::NoDevice) => {
            println!("This example needs an NVIDIA card: {absent}");
            return Ok(());
        }
        other => other?,
    };
    let device = cuda.device(0)?;
    let context = cuda.primary_context_retain(device)?;

    let sent: Vec<u32> = (0..1024).collect();
    let mut back = vec![0_u32; sent.len()];
    let bytes = size_of_val(&sent[..]);
    // SAFETY: each handle is used between its creation and its release, all three buffers are
    // `bytes` long, and the stream is drained before any of them is read or freed.
    unsafe {
        let current = cuda.enter(context)?;
        let (stream, buffer) = (cuda.stream_create()?, cuda.alloc(bytes)?);
        cuda.upload_async(buffer, sent.as_ptr().cast(), bytes, stream)?;
        cuda.download_async(back.as_mut_ptr().cast(), buffer, bytes, stream)?;
        cuda.stream_synchronize(stream)?;
        cuda.free(buffer)?;
        cuda.stream_destroy(stream)?;
        drop(current);
        cuda.primary_context_release(device)?;
    }
    assert_eq!(back, sent);
    println!("{bytes} bytes went to {} and came back unchanged", cuda.device_name(device)?);
    Ok(())
}
