//! Copies that return once they are done, with the fewest calls to the driver. When caches are cold, each
//! call costs microseconds.

use std::ptr;

use memlane_core::driver::DevicePtr;
use memlane_core::{Error, Result};
use memlane_sys::driver::CUresult;

use super::Cuda;
use super::capture::Relaxed;
use super::stream::{is_default, stream};
use crate::backend::{BlockingCopy, QueueId};
use crate::sync::Backoff;

/// The least that a card maps at once.
const SMALLEST_PAGE: usize = 2 << 20;

impl Cuda {
    /// On a thread with no current context, the driver takes that of a stream that was created, but then
    /// refuses a copy that spans two mappings. So for one that cannot, no context is made current, unless a
    /// driver refuses that too.
    ///
    /// # Safety
    /// As for [`Backend::copy_blocking`](crate::backend::Backend::copy_blocking).
    #[inline]
    pub(super) unsafe fn copy_with_few_calls(
        &self,
        queue: QueueId,
        copy: &BlockingCopy,
    ) -> Result<bool> {
        let _relaxed = Relaxed::new(self.driver);
        let is_in_one_page = copy.device.address() % SMALLEST_PAGE + copy.bytes <= SMALLEST_PAGE;
        let mut needs_context = match self.driver.current_context()? {
            Some(current) => current != self.context,
            None => is_default(queue) || !is_in_one_page,
        };
        loop {
            let _current = needs_context.then(|| self.make_current()).transpose()?;
            // SAFETY: the caller's promise. A copy that is made twice has the same result.
            match unsafe { self.copy_and_wait(queue, copy) } {
                Err(error) if !needs_context && may_have_lacked_context(&error) => {
                    needs_context = true
                }
                outcome => return outcome,
            }
        }
    }

    /// # Safety
    /// As above.
    #[inline]
    unsafe fn copy_and_wait(&self, queue: QueueId, copy: &BlockingCopy) -> Result<bool> {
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

#[cold]
fn may_have_lacked_context(error: &Error) -> bool {
    let codes = [CUresult::CUDA_ERROR_INVALID_CONTEXT, CUresult::CUDA_ERROR_INVALID_VALUE];
    codes.iter().any(|code| error.code() == Some(code.0 as i32))
}
