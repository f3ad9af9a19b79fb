//! The process's limits, as `ulimit` sets them.

/// The open files that are assumed where the system does not tell.
const USUAL_OPEN_FILES: usize = 1024;

#[cfg(unix)]
fn soft_limit(resource: std::ffi::c_int) -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only `limit`.
    let is_known = unsafe { libc::getrlimit(resource as _, &mut limit) } == 0;
    usize::try_from(limit.rlim_cur).ok().filter(|_| is_known)
}

/// How many files the process may have open at once.
pub(crate) fn max_open_files() -> usize {
    #[cfg(unix)]
    if let Some(limit) = soft_limit(libc::RLIMIT_NOFILE as _) {
        return limit;
    }
    USUAL_OPEN_FILES
}

/// The bytes of addresses that the process may have in all.
pub(crate) fn max_addresses() -> usize {
    #[cfg(target_os = "linux")]
    if let Some(limit) = soft_limit(libc::RLIMIT_AS as _) {
        return limit;
    }
    usize::MAX
}
