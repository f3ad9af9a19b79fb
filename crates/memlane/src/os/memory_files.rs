//! Writing a file that lies in memory, as in `/dev/shm`, from several threads at once.
//!
//! Linux locks such a file for the whole of each `write` or `fallocate`, so more threads are no faster
//! than one. It takes no such lock to allocate and fill pages through a mapping.

use std::fs::File;

/// Whether `file` is on a tmpfs.
pub(crate) fn is_in_memory(file: &File) -> bool {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: zeros are a valid `statfs`, which is all the memory that the call writes.
        let (status, found) = unsafe {
            let mut found: libc::statfs = std::mem::zeroed();
            (libc::fstatfs(std::os::fd::AsRawFd::as_raw_fd(file), &raw mut found), found)
        };
        status == 0 && i128::from(found.f_type) == i128::from(libc::TMPFS_MAGIC)
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = file;
        false
    }
}

/// Writes `bytes` at `offset` through a mapping, or returns `false`. An ordinary write then gives the
/// cause, such as a full file system.
///
/// `file` must be [in memory](is_in_memory), and nobody may shorten it meanwhile. A page that has been
/// allocated can then always be written, where otherwise the process would get `SIGBUS`.
pub(crate) fn write_mapped(file: &File, bytes: &[u8], offset: u64) -> bool {
    #[cfg(target_os = "linux")]
    {
        // A multiple of every size of page that Linux has on the systems that we build for.
        const ALIGNMENT: u64 = 64 << 10;
        let (fd, skipped) = (std::os::fd::AsRawFd::as_raw_fd(file), (offset % ALIGNMENT) as usize);
        let (Ok(start), Ok(len @ 1..)) =
            (libc::off_t::try_from(offset), libc::off_t::try_from(bytes.len()))
        else {
            return false;
        };
        let (mapped, access) = (skipped + bytes.len(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the system chooses where the mapping goes, and only this block knows of it. The copy
        // stays inside it, in the range that has been allocated.
        unsafe {
            // This lengthens the file if it must, and unlike `ftruncate` never shortens it.
            if libc::fallocate(fd, 0, start.saturating_add(len - 1), 1) != 0 {
                return false;
            }
            let first = start - skipped as libc::off_t;
            let window =
                libc::mmap(std::ptr::null_mut(), mapped, access, libc::MAP_SHARED, fd, first);
            if window == libc::MAP_FAILED {
                return false;
            }
            // Either call reports a lack of room. The first came with Linux 5.14.
            let is_allocated = libc::madvise(window, mapped, libc::MADV_POPULATE_WRITE) == 0
                || libc::fallocate(fd, 0, start, len) == 0;
            if is_allocated {
                window
                    .cast::<u8>()
                    .add(skipped)
                    .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            libc::munmap(window, mapped);
            is_allocated
        }
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (file, bytes, offset);
        false
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn mapped_writes_in_any_order_change_only_their_own_bytes() {
        let mut file = tempfile::tempfile_in("/dev/shm").unwrap();
        assert!(is_in_memory(&file) && !is_in_memory(&File::open("/proc/self/stat").unwrap()));
        let data: Vec<u8> = (0..300_001_u32).map(|at| (at % 251) as u8).collect();
        for range in [200_003..300_001, 0..5, 65_537..200_003, 5..65_537] {
            assert!(write_mapped(&file, &data[range.clone()], range.start as u64));
        }
        let mut found = Vec::new();
        file.read_to_end(&mut found).unwrap();
        assert!(found == data);
    }
}
