//! The disk's own rate: many large reads at once, past the cache, into memory that nothing uses.

#![forbid(unsafe_code)]

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Result, anyhow};
use memmap2::MmapMut;

use crate::host;

const READERS: usize = 16;
const READ: usize = 4 << 20;

pub(crate) fn read_from_disk(path: &Path) -> Result<()> {
    let (next, length) = (AtomicU64::new(0), path.metadata()?.len());
    let read = || -> Result<()> {
        // Direct I/O needs memory that starts on a page.
        let (mut file, mut memory) = (host::open_direct(path)?, MmapMut::map_anon(READ)?);
        loop {
            let start = next.fetch_add(READ as u64, Relaxed);
            if start >= length {
                return Ok(());
            }
            file.seek(SeekFrom::Start(start))?;
            let count = file.read(&mut memory)?;
            anyhow::ensure!(count as u64 == (length - start).min(READ as u64), "a short read");
        }
    };
    thread::scope(|scope| {
        let readers: Vec<_> = (0..READERS).map(|_| scope.spawn(read)).collect();
        readers.into_iter().try_for_each(|reader| reader.join().map_err(|_| anyhow!("a panic"))?)
    })
}
