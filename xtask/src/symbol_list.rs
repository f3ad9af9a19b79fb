//! The lists in `xtask/symbols/`, which alone decide what functions memlane-sys binds.

#![forbid(unsafe_code)]

pub(crate) const DRIVER: &str = include_str!("../symbols/driver.txt");
pub(crate) const RUNTIME: &str = include_str!("../symbols/runtime.txt");
pub(crate) const NVRTC: &str = include_str!("../symbols/nvrtc.txt");
pub(crate) const OPENCL: &str = include_str!("../symbols/opencl.txt");

/// Each name in `list`, with the version written after it, if any.
pub(crate) fn entries(list: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        match line.split_once(' ') {
            Some((name, version)) => (name, Some(version)),
            None => (line, None),
        }
    })
}
