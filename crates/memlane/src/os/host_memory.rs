//! How much more memory this process can take before the system ends it.
//!
//! Linux grants any mapping, and kills the process later if the host or its cgroup cannot supply the
//! pages. Pinned pages cannot be swapped out either. So whoever pins much must ask first.

#![forbid(unsafe_code)]

use std::fs;
use std::path::Path;

/// The bytes that are free or can be reclaimed, within the limits of the process's cgroups. `None`
/// where the system does not tell.
pub(crate) fn available_memory() -> Option<usize> {
    available_under(Path::new("/")).map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX))
}

fn available_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let host = field(&read(&root.join("proc/meminfo")), "MemAvailable:");
    let mut least = host.map(|kib| kib.saturating_mul(1024));
    for line in read(&root.join("proc/self/cgroup")).lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (mount, limit, usage, prefix) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max", "memory.current", ""),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
            }
            _ => continue,
        };
        // A parent's limit holds too. In a container the mount itself is often the process's cgroup.
        for cgroup in Path::new(path.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(cgroup);
            let number = |name| read(&folder.join(name)).trim().parse::<u64>().ok();
            let Some(limit) = number(limit) else { continue };
            // The usage includes the page cache, which gives way.
            let stat = read(&folder.join("memory.stat"));
            let cache = ["active_file", "inactive_file"]
                .map(|name| field(&stat, &format!("{prefix}{name}")).unwrap_or(0));
            let used = number(usage).unwrap_or(0).saturating_sub(cache[0] + cache[1]);
            let room = limit.saturating_sub(used);
            least = Some(least.map_or(room, |least| least.min(room)));
        }
    }
    least
}

/// The number after `name`, on the line that starts with it.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: (&str, &str) = ("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n");

    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn without_a_limit_it_is_what_the_host_has() {
        assert_eq!(available(&[]), None);
        let unlimited = ("sys/fs/cgroup/memory.max", "max\n");
        assert_eq!(available(&[MEMINFO, ("proc/self/cgroup", "0::/\n"), unlimited]), Some(102_400));
    }

    #[test]
    fn the_tightest_cgroup_counts_and_its_page_cache_is_free() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "9000\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/pod/memory.current", "4500\n"),
            ("sys/fs/cgroup/pod/memory.stat", "file 900\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(available(&files), Some(800));
    }

    #[test]
    fn a_container_on_the_first_version_of_cgroups_finds_its_limit_at_the_mount() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n"),
        ];
        assert_eq!(available(&files), Some(2500));
    }
}
