//! Zeroed pages straight from the system, huge where it has them.

use std::io;

/// The smallest page of any supported system, and the alignment that direct I/O needs.
pub(crate) const PAGE: usize = 4096;
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// A zeroed, page-aligned mapping.
#[derive(Debug)]
pub(crate) struct Pages {
    address: usize,
    bytes: usize,
}

impl Pages {
    /// Maps `bytes`, which is not 0. Memory is taken only as pages are touched.
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        let address = system::map(bytes)?;
        prefer_huge_pages(address, bytes);
        Ok(Self { address, bytes })
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }

    /// Gives up ownership, until [`Self::from_raw`].
    pub(crate) fn into_raw(self) -> usize {
        std::mem::ManuallyDrop::new(self).address
    }

    /// # Safety
    /// `address` came from [`Self::into_raw`] on a mapping of `bytes`, and is used once.
    pub(crate) unsafe fn from_raw(address: usize, bytes: usize) -> Self {
        Self { address, bytes }
    }

    /// Readies the pages for pinning: near `node`, and left out of a forked child, which would
    /// otherwise copy every pinned page at the fork.
    pub(crate) fn prepare_for_pinning(&mut self, node: Option<u32>) {
        #[cfg(target_os = "linux")]
        {
            const MPOL_PREFERRED: usize = 1;
            // SAFETY: the range is ours, and the advice changes no byte of it.
            unsafe { libc::madvise(self.address as *mut _, self.bytes, libc::MADV_DONTFORK) };
            let mut mask = [0_u64; 16];
            if let Some(node) = node.filter(|&node| node < 1023) {
                mask[node as usize / 64] = 1 << (node % 64);
                // SAFETY: as above, and the mask holds 1024 bits. A refusal only costs speed.
                unsafe {
                    libc::syscall(
                        libc::SYS_mbind,
                        self.address,
                        self.bytes,
                        MPOL_PREFERRED,
                        mask.as_ptr(),
                        1024_usize,
                        0_usize,
                    )
                };
            }
        }
        #[cfg(not(target_os = "linux"))]
        let _ = node;
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is ours, `bytes` long and initialised.
        unsafe {
            std::slice::from_raw_parts_mut(
                std::ptr::with_exposed_provenance_mut(self.address),
                self.bytes,
            )
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `map` made exactly this mapping, and nothing borrows it now.
        unsafe { system::unmap(self.address, self.bytes) };
    }
}

/// Asks for huge pages in the part of a range that can hold them. It is only a hint.
pub(crate) fn prefer_huge_pages(address: usize, bytes: usize) {
    let start = address.next_multiple_of(HUGE_PAGE);
    let end = (address + bytes) / HUGE_PAGE * HUGE_PAGE;
    if start < end {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no byte and no mapping's validity, whatever the range.
        unsafe {
            libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE)
        };
    }
}

#[cfg(unix)]
mod system {
    use super::{HUGE_PAGE, io};

    pub(super) fn map(bytes: usize) -> io::Result<usize> {
        // A huge page must be aligned, so map a spare one and cut both ends off.
        let spare = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let total = bytes.checked_add(spare).ok_or(io::ErrorKind::OutOfMemory)?;
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: an anonymous mapping at an address of the system's choice harms nothing.
        let mapped = unsafe { libc::mmap(std::ptr::null_mut(), total, access, flags, -1, 0) };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let first = mapped.expose_provenance();
        let start = first.next_multiple_of(spare.max(1));
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let end = (start + bytes).next_multiple_of(page);
        for (from, to) in [(first, start), (end, first + total)] {
            if from < to {
                // SAFETY: these pages belong to the new mapping, outside the part that is kept.
                unsafe { unmap(from, to - from) };
            }
        }
        Ok(start)
    }

    pub(super) unsafe fn unmap(address: usize, bytes: usize) {
        // SAFETY: the caller owns the range.
        unsafe { libc::munmap(address as *mut _, bytes) };
    }
}

#[cfg(not(unix))]
mod system {
    use std::alloc::{self, Layout};

    use super::{PAGE, io};

    pub(super) fn map(bytes: usize) -> io::Result<usize> {
        let layout =
            Layout::from_size_align(bytes, PAGE).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the size is not 0.
        match unsafe { alloc::alloc_zeroed(layout) }.expose_provenance() {
            0 => Err(io::ErrorKind::OutOfMemory.into()),
            address => Ok(address),
        }
    }

    pub(super) unsafe fn unmap(address: usize, bytes: usize) {
        // SAFETY: `map` allocated this address with this layout.
        unsafe {
            alloc::dealloc(address as *mut u8, Layout::from_size_align_unchecked(bytes, PAGE))
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_zeroed_aligned_and_writable_to_the_end() {
        for bytes in [1, PAGE + 1, HUGE_PAGE + 300] {
            let mut pages = Pages::new(bytes).unwrap();
            pages.prepare_for_pinning(Some(0));
            assert_eq!(pages.address() % PAGE, 0);
            assert!(pages.as_mut_slice().iter().all(|&byte| byte == 0));
            pages.as_mut_slice().fill(1);
        }
    }
}
