//! `cargo xtask symbols`: checks the names that memlane-sys binds against real driver libraries.
//!
//! A header can declare a name that no driver exports, and a stand-in library would not notice.

use anyhow::{Context, Result, ensure};
use memlane_sys::driver::Driver;

use crate::{symbol_list, vendor, workspace};

pub(crate) fn run() -> Result<()> {
    let listed: Vec<_> = symbol_list::entries(symbol_list::DRIVER).collect();
    ensure!(
        listed.iter().map(|(name, _)| name).eq(Driver::SYMBOLS),
        "memlane-sys does not bind what xtask/symbols/driver.txt lists; run `cargo xtask bindings`"
    );

    for (package, version) in [(vendor::DRIVER_12, (12, 9)), (vendor::DRIVER_13, (13, 2))] {
        let found = workspace::find(&package.fetch()?, "**/libcuda.so.1")?;
        let path = found.first().context("the driver package holds no libcuda.so.1")?;
        // SAFETY: the file is NVIDIA's driver, verified by its checksum.
        let driver = unsafe { Driver::open(path) }?;

        let mut due = Vec::new();
        for &(name, since) in &listed {
            if since.map_or(Ok((12, 0)), parse_version)? <= version {
                due.push(name);
            }
        }
        let (major, minor) = version;
        let missing: Vec<_> = due.iter().filter(|name| !driver.has(name)).collect();
        ensure!(missing.is_empty(), "the {major}.{minor} driver lacks {missing:?}");
        ensure!(
            major == 12 || due.len() == listed.len(),
            "some symbols are newer than every pinned driver"
        );
        println!(
            "symbols: the {major}.{minor} driver exports all {} that it should, of {}",
            due.len(),
            listed.len()
        );
    }
    Ok(())
}

fn parse_version(text: &str) -> Result<(u32, u32)> {
    let (major, minor) =
        text.split_once('.').with_context(|| format!("{text:?} is not MAJOR.MINOR"))?;
    Ok((major.parse()?, minor.parse()?))
}
