//! Asking which shared libraries the process has, without loading any or touching a file.

/// Whether a loaded library's file name starts with `name`. It takes the dynamic loader's lock.
#[cfg(target_os = "linux")]
pub(crate) fn is_library_loaded(mut name: &str) -> bool {
    use std::ffi::{CStr, c_int, c_void};

    unsafe extern "C" fn matches(
        library: *mut libc::dl_phdr_info,
        _: usize,
        name: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a live library, whose path is null or a C string, and passes
        // on the pointer to `name`.
        let (path, name) = unsafe {
            let path = (*library).dlpi_name;
            (if path.is_null() { c"" } else { CStr::from_ptr(path) }, *name.cast::<&str>())
        };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        file.is_some_and(|file| file.starts_with(name.as_bytes())).into()
    }

    // SAFETY: `name` outlives the call, and the callback does not unwind.
    unsafe { libc::dl_iterate_phdr(Some(matches), (&raw mut name).cast()) != 0 }
}

/// The system does not tell.
#[cfg(not(target_os = "linux"))]
pub(crate) fn is_library_loaded(_name: &str) -> bool {
    false
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::is_library_loaded;

    #[test]
    fn only_the_start_of_a_loaded_files_name_matches() {
        assert!(is_library_loaded("libc.so"));
        assert!(!is_library_loaded("c.so") && !is_library_loaded("libnothing.so"));
    }
}
