//! Telling the system which part of a file will be read next.

use std::fs::File;
use std::ops::Range;

/// Starts to bring `range` into the page cache, and does not wait. It is only a hint, and Linux may
/// heed no more than the first 128 KiB.
pub(crate) fn prefetch(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    if let (Ok(start), Ok(len)) = (range.start.try_into(), (range.end - range.start).try_into()) {
        use std::os::fd::AsRawFd;
        // SAFETY: the call takes no memory, and the descriptor is open.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), start, len, libc::POSIX_FADV_WILLNEED) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, range);
}
