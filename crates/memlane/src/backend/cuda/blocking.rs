//! Copies that return once they are done, with the fewest calls to the driver. When caches are cold, each
//! call costs microseconds.

use std::ptr;

use memlane_core::Result;
use memlane_core::driver::DevicePtr;

use super::Cuda;
use super::stream::stream;
use crate::backend::{BlockingCopy, QueueId};
use crate::sync::Backoff;

impl Cuda {
    /// # Safety
    /// As for [`Backend::copy_blocking`](crate::backend::Backend::copy_blocking), with the context current.
    pub(super) unsafe fn copy_and_wait(&self, queue: QueueId, copy: &BlockingCopy) -> Result<bool> {
        let (driver, stream) = (self.driver, stream(queue));
        if let Some(timeout) = copy.only_if_idle_within {
            let mut is_idle = Ok(false);
            Backoff::spin(timeout, || {
                // SAFETY: the stream is live.
                is_idle = unsafe { driver.stream_is_done(stream) };
                !matches!(is_idle, Ok(false))
            });
            if !is_idle? {
                return Ok(false);
            }
        }
        let host = ptr::with_exposed_provenance_mut::<u8>(copy.host);
        let device = copy.device.address() as DevicePtr;
        // SAFETY: the caller's promise. The driver does not say whether it has finished with the host's side,
        // which anyone may have pinned, so the stream is waited for.
        unsafe {
            match copy.is_upload {
                true => driver.upload_async(device, host, copy.bytes, stream),
                false => driver.download_async(host, device, copy.bytes, stream),
            }?;
            driver.stream_synchronize(stream).map(|()| true)
        }
    }
}
