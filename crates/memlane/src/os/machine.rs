//! What the host has: memory and memory nodes.

use std::fs;
use std::path::Path;

/// The host's physical memory in bytes, or 16 GiB where the system does not tell.
pub(crate) fn total_memory() -> usize {
    #[cfg(unix)]
    {
        // SAFETY: `sysconf` has no preconditions.
        let (pages, size) =
            unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
        if let (Ok(pages @ 1..), Ok(size)) = (usize::try_from(pages), usize::try_from(size)) {
            return pages.saturating_mul(size);
        }
    }
    usize::try_from(16_u64 << 30).unwrap_or(usize::MAX)
}

/// The memory node of the PCI device at `address` (`0000:3b:00.0`), if the host has several nodes.
pub(crate) fn numa_node_of_pci_device(address: &str) -> Option<u32> {
    numa_node_in(Path::new("/sys"), address)
}

fn numa_node_in(sys: &Path, address: &str) -> Option<u32> {
    let online = fs::read_to_string(sys.join("devices/system/node/online")).ok()?;
    if !online.contains(['-', ',']) {
        return None;
    }
    let device = sys.join("bus/pci/devices").join(address.to_ascii_lowercase());
    // A device with no known node reports -1.
    fs::read_to_string(device.join("numa_node")).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(online: &str, reported: &str) -> Option<u32> {
        let sys = tempfile::tempdir().unwrap();
        for (folder, file, text) in [
            ("devices/system/node", "online", online),
            ("bus/pci/devices/0000:3b:00.0", "numa_node", reported),
        ] {
            let folder = sys.path().join(folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(file), text).unwrap();
        }
        numa_node_in(sys.path(), "0000:3B:00.0")
    }

    #[test]
    fn a_device_has_a_node_only_where_there_are_several() {
        assert_eq!(node("0-1\n", "1\n"), Some(1));
        assert_eq!(node("0\n", "0\n"), None);
        assert_eq!(node("0,2\n", "-1\n"), None);
    }
}
