//! Addresses that take no memory until parts of them are committed.
//!
//! The fallback allocates the whole range at once, and gives nothing back until it is released.

pub(crate) use system::{commit, decommit, release, reserve};

#[cfg(unix)]
mod system {
    use std::{io, ptr};

    use crate::os::prefer_huge_pages;

    /// # Safety
    /// With `MAP_FIXED`, the range is the caller's and its contents are no longer needed.
    unsafe fn map_nothing(address: usize, bytes: usize, flags: libc::c_int) -> io::Result<usize> {
        let (address, flags) = (
            ptr::with_exposed_provenance_mut(address),
            flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: the caller's promise.
        match unsafe { libc::mmap(address, bytes, libc::PROT_NONE, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            mapped => Ok(mapped.expose_provenance()),
        }
    }

    /// Reserves `bytes`, which is not 0.
    pub(crate) fn reserve(bytes: usize) -> io::Result<usize> {
        // SAFETY: the system chooses the address.
        unsafe { map_nothing(0, bytes, 0) }
    }

    /// # Safety
    /// The range is whole pages of the caller's reservation.
    pub(crate) unsafe fn commit(address: usize, bytes: usize) -> io::Result<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the caller's promise.
        if unsafe { libc::mprotect(ptr::with_exposed_provenance_mut(address), bytes, access) } != 0
        {
            return Err(io::Error::last_os_error());
        }
        prefer_huge_pages(address, bytes);
        Ok(())
    }

    /// # Safety
    /// As for [`commit`], and nothing uses the pages.
    pub(crate) unsafe fn decommit(address: usize, bytes: usize) -> io::Result<()> {
        // SAFETY: the caller's promise. Mapping over the pages frees them and keeps their addresses.
        unsafe { map_nothing(address, bytes, libc::MAP_FIXED) }.map(drop)
    }

    /// # Safety
    /// This is a whole reservation of the caller's, and nothing uses it.
    pub(crate) unsafe fn release(address: usize, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(address), bytes) };
    }
}

#[cfg(not(unix))]
mod system {
    use std::io;

    use crate::os::Pages;

    pub(crate) fn reserve(bytes: usize) -> io::Result<usize> {
        Pages::new(bytes).map(Pages::into_raw)
    }

    pub(crate) unsafe fn commit(_address: usize, _bytes: usize) -> io::Result<()> {
        Ok(())
    }

    pub(crate) unsafe fn decommit(_address: usize, _bytes: usize) -> io::Result<()> {
        Ok(())
    }

    pub(crate) unsafe fn release(address: usize, bytes: usize) {
        // SAFETY: `reserve` made these pages with this size, and they are released once.
        drop(unsafe { Pages::from_raw(address, bytes) });
    }
}
