//! Pages that several processes of one user can map, by a random name.

use std::hash::{BuildHasher, RandomState};
use std::io;

/// The random part of a name. With its prefix it fits the 31 bytes that macOS allows.
pub(crate) type SharedName = [u8; 10];

/// A mapping. Its creator's drop removes the name; the pages last as long as any mapping does.
#[derive(Debug)]
pub(crate) struct SharedPages {
    address: usize,
    bytes: usize,
    created: Option<SharedName>,
}

impl SharedPages {
    /// Makes `bytes` zeros, which is not 0.
    pub(crate) fn create(bytes: usize) -> io::Result<(Self, SharedName)> {
        // The standard library keys its hashers from the system's random source.
        let random = [0, 1].map(|half| RandomState::new().hash_one((half, std::process::id())));
        let name = std::array::from_fn(|at| random[at / 8].to_le_bytes()[at % 8]);
        Ok((Self { address: system::map(&name, bytes, true)?, bytes, created: Some(name) }, name))
    }

    /// Maps pages that were created with exactly `bytes`.
    pub(crate) fn open(name: &SharedName, bytes: usize) -> io::Result<Self> {
        Ok(Self { address: system::map(name, bytes, false)?, bytes, created: None })
    }

    /// Gives up ownership, until [`Self::from_raw`], and returns the address.
    pub(crate) fn into_raw(self) -> usize {
        std::mem::ManuallyDrop::new(self).address
    }

    /// # Safety
    /// `address` came from [`Self::into_raw`] on a mapping of `bytes`, and is used once. `created`
    /// is the name if that mapping came from [`Self::create`].
    pub(crate) unsafe fn from_raw(
        address: usize,
        bytes: usize,
        created: Option<SharedName>,
    ) -> Self {
        Self { address, bytes, created }
    }
}

impl Drop for SharedPages {
    fn drop(&mut self) {
        // SAFETY: `map` made exactly this mapping, and nothing uses it now.
        unsafe { system::unmap(self.address, self.bytes) };
        self.created.iter().for_each(system::remove);
    }
}

#[cfg(all(unix, not(target_os = "android")))]
mod system {
    use std::ffi::CString;
    use std::fs::File;
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::{io, ptr};

    use super::SharedName;

    fn path(name: &SharedName) -> CString {
        let digits: String = name.iter().map(|byte| format!("{byte:02x}")).collect();
        CString::new(format!("/memlane-{digits}")).expect("digits are not NUL")
    }

    pub(super) fn map(name: &SharedName, bytes: usize, create: bool) -> io::Result<usize> {
        let flags = libc::O_RDWR | if create { libc::O_CREAT | libc::O_EXCL } else { 0 };
        // SAFETY: the name ends in NUL, and the descriptor is new.
        let file = unsafe {
            match libc::shm_open(path(name).as_ptr(), flags, 0o600) {
                ..0 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        if create {
            reserve(&file, bytes)
                .and_then(|()| map_file(&file, bytes))
                .inspect_err(|_| remove(name))
        } else {
            // Some systems round the size up to pages. Touching what lies past it is a signal.
            match file.metadata()?.len() {
                size if size >= bytes as u64 => map_file(&file, bytes),
                size => {
                    let message = format!("it has {size} bytes, not {bytes}");
                    Err(io::Error::new(io::ErrorKind::InvalidData, message))
                }
            }
        }
    }

    /// Takes the pages now where that is possible, since a later lack of them is a signal.
    fn reserve(file: &File, bytes: usize) -> io::Result<()> {
        file.set_len(bytes as u64)?;
        #[cfg(target_os = "linux")]
        loop {
            // SAFETY: the descriptor is open.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes as libc::off_t) } {
                libc::EINTR => {}
                0 | libc::EOPNOTSUPP => break,
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        Ok(())
    }

    fn map_file(file: &File, bytes: usize) -> io::Result<usize> {
        let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the system picks the address, so no mapping is replaced.
        match unsafe { libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, file, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            address => Ok(address.expose_provenance()),
        }
    }

    pub(super) unsafe fn unmap(address: usize, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(address), bytes) };
    }

    pub(super) fn remove(name: &SharedName) {
        // SAFETY: the name ends in NUL.
        unsafe { libc::shm_unlink(path(name).as_ptr()) };
    }
}

#[cfg(not(all(unix, not(target_os = "android"))))]
mod system {
    use std::io;

    use super::SharedName;

    pub(super) fn map(_name: &SharedName, _bytes: usize, _create: bool) -> io::Result<usize> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this system has no POSIX shared memory"))
    }

    pub(super) unsafe fn unmap(_address: usize, _bytes: usize) {}

    pub(super) fn remove(_name: &SharedName) {}
}
