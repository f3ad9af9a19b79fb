//! The limit on open files.

/// What is assumed where the system sets no limit, or does not tell.
const USUAL: usize = 1024;

/// How many files the process may have open at once.
pub(crate) fn max_open_files() -> usize {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call writes only `limit`.
        if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } == 0 {
            return usize::try_from(limit.rlim_cur).unwrap_or(USUAL);
        }
    }
    USUAL
}
