//! Locks that keep savers apart, in any process. Only Linux has them, and only where the mount does.
//!
//! Each is on one byte far past any end, which tells it from a lock of the program's own: waiting for
//! that could take for ever.

#[cfg(feature = "safetensors")]
pub(crate) use system::FolderLock;
pub(crate) use system::exclude_other_savers;

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::c_int;
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::time::Duration;
    use std::{io, thread};

    const BYTE: libc::off_t = libc::off_t::MAX - 1;

    fn ask(file: &File, command: c_int, kind: c_int) -> io::Result<libc::flock> {
        // SAFETY: zeros are a valid `flock`, which is all the memory that these commands use.
        unsafe {
            let mut lock: libc::flock = std::mem::zeroed();
            (lock.l_type, lock.l_start, lock.l_len) = (kind as _, BYTE, 1);
            match libc::fcntl(file.as_raw_fd(), command, &raw mut lock) {
                0 => Ok(lock),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    /// Waits for any other saver that is copying into this file, and keeps the next out until `file`
    /// is closed.
    pub(crate) fn exclude_other_savers(file: &File) {
        let ask = |command| ask(file, command, libc::F_WRLCK);
        // Asking names the holder's range, or leaves ours if the holder has just gone.
        while ask(libc::F_OFD_SETLK).is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
            && ask(libc::F_OFD_GETLK).is_ok_and(|holder| holder.l_start == BYTE)
        {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// One saver's turn to change which files a folder has.
    #[cfg(feature = "safetensors")]
    pub(crate) struct FolderLock(File);

    #[cfg(feature = "safetensors")]
    impl FolderLock {
        /// A folder cannot be opened for writing, so it takes only shared locks. Each saver takes one, and
        /// steps back for a random time if it then sees another's.
        pub(crate) fn wait(folder: &std::path::Path) -> Option<Self> {
            use std::hash::{BuildHasher, RandomState};
            let lock = Self(File::open(folder.join(".")).ok()?);
            loop {
                ask(&lock.0, libc::F_OFD_SETLK, libc::F_RDLCK).ok()?;
                let other = ask(&lock.0, libc::F_OFD_GETLK, libc::F_WRLCK).ok()?;
                if c_int::from(other.l_type) == libc::F_UNLCK || other.l_start != BYTE {
                    return Some(lock);
                }
                ask(&lock.0, libc::F_OFD_SETLK, libc::F_UNLCK).ok()?;
                let random = RandomState::new().hash_one(std::process::id());
                thread::sleep(Duration::from_micros(random % 2000));
            }
        }
    }

    #[cfg(feature = "safetensors")]
    impl Drop for FolderLock {
        fn drop(&mut self) {
            // Closing is not enough, since a forked child may have the descriptor too.
            let _ = ask(&self.0, libc::F_OFD_SETLK, libc::F_UNLCK);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(crate) fn exclude_other_savers(_file: &std::fs::File) {}

    #[cfg(feature = "safetensors")]
    pub(crate) enum FolderLock {}

    #[cfg(feature = "safetensors")]
    impl FolderLock {
        pub(crate) fn wait(_folder: &std::path::Path) -> Option<Self> {
            None
        }
    }
}
