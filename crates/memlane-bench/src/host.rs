//! What the benchmarks ask of the operating system. Only Linux answers all of it.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

pub(crate) use system::{allow_cores, cpu_time, evict, open_direct};

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The facts about the host that move the figures most.
pub(crate) fn describe() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| "a CPU".to_owned());
    let modes = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let huge_pages = modes.as_deref().ok().and_then(|modes| modes.split(['[', ']']).nth(1));
    format!("{} cores of {model}; huge pages {}", cores(), huge_pages.unwrap_or("unknown"))
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {path}"))?;
    let line = text.lines().find(|line| line.starts_with(name));
    let (_, value) = line.and_then(|line| line.split_once(':')).context("no such field")?;
    Ok(value.trim().to_owned())
}

/// Follows the most memory that this process holds, pinned memory included.
pub(crate) struct MemoryWatch {
    at_start: usize,
}

impl MemoryWatch {
    /// `None` where the system does not tell.
    pub(crate) fn start() -> Option<Self> {
        // This lowers the process's high-water mark to what it holds now.
        fs::write("/proc/self/clear_refs", "5").ok()?;
        Some(Self { at_start: Self::high_water()? })
    }

    pub(crate) fn growth(&self) -> Option<usize> {
        Some(Self::high_water()?.saturating_sub(self.at_start))
    }

    fn high_water() -> Option<usize> {
        let text = field("/proc/self/status", "VmHWM").ok()?;
        Some(text.strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    use anyhow::ensure;

    use super::*;

    /// The CPU time of all this process's threads.
    pub(crate) fn cpu_time() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is valid for one write.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Drops a file that has been written out from the system's cache.
    pub(crate) fn evict(file: &File) -> Result<()> {
        // SAFETY: it is only advice, on an open file.
        let code =
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        ensure!(code == 0, io::Error::from_raw_os_error(code));
        Ok(())
    }

    pub(crate) fn open_direct(path: &Path) -> Result<File> {
        let opened = File::options().read(true).custom_flags(libc::O_DIRECT).open(path);
        opened.context("opening the file for direct I/O; try another --dir")
    }

    /// Confines this thread, and whatever it starts, to `count` processors: of separate cores, as
    /// far as they go.
    pub(crate) fn allow_cores(count: usize) -> Result<()> {
        let is_second_thread = |cpu: &usize| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            let siblings = fs::read_to_string(path).unwrap_or_default();
            siblings.trim().split([',', '-']).next() != Some(&cpu.to_string())
        };
        // SAFETY: a set is plain bits, has the size given, and is indexed within `CPU_SETSIZE`.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            let status = libc::sched_getaffinity(0, size_of_val(&set), &mut set);
            ensure!(status == 0, io::Error::last_os_error());
            let mut allowed: Vec<_> =
                (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect();
            ensure!(count <= allowed.len(), "only {} cores may be used here", allowed.len());
            allowed.sort_by_cached_key(is_second_thread);
            allowed[count..].iter().for_each(|&cpu| libc::CPU_CLR(cpu, &mut set));
            let status = libc::sched_setaffinity(0, size_of_val(&set), &set);
            ensure!(status == 0, io::Error::last_os_error());
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use anyhow::bail;

    use super::*;

    pub(crate) fn cpu_time() -> Duration {
        Duration::ZERO
    }

    pub(crate) fn evict(_: &File) -> Result<()> {
        bail!("emptying the cache needs Linux")
    }

    pub(crate) fn open_direct(_: &Path) -> Result<File> {
        bail!("direct I/O needs Linux")
    }

    pub(crate) fn allow_cores(_: usize) -> Result<()> {
        bail!("--cores needs Linux")
    }
}
